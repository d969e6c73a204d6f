-- What hunts read of the store. While files are merged a row may be there twice, hence each DISTINCT.

-- name: faults
SELECT * FROM {table} ORDER BY fixed_at IS NOT NULL, first_seen DESC, fault_id;

-- name: fault_models
SELECT DISTINCT * EXCLUDE (level) FROM files.fault_models ORDER BY found_at;

-- name: gone_faults
SELECT fault_id, target
FROM files.sightings
WHERE toolchain = $toolchain
GROUP BY ALL
HAVING NOT arg_max(seen, seen_at);

-- name: coverage
SELECT target, feature, tried, reached, changed FROM coverage WHERE target IN $targets;

-- name: hunt_totals
SELECT count(DISTINCT hunt_id) AS count, sum(models)::BIGINT AS models, max(finished_at) AS latest FROM hunts;
