-- What etdrift itself asks. A $name that is NULL does not filter.
-- A query that two copies of a row cannot mislead reads `files`, which spares it a pass over every commit.

-- name: stamp
SELECT stamp FROM history.stored.stamp;

-- name: read_only
-- As a table function's argument, a statement can only be a query: COPY, SET and the like are refused.
FROM query({statement});

-- name: parse
SELECT json_serialize_sql($statement);

-- name: rows_of_cases
-- The filter is repeated so that neither side reads the files of other times.
FROM files.{table}
SEMI JOIN (
    SELECT case_id, max(level) AS level FROM files.commits WHERE case_id IN $ids GROUP BY case_id
) USING (case_id, level)
WHERE case_id IN $ids AND model IN $models;

-- name: cases_by_id
FROM files.cases
SEMI JOIN (
    SELECT case_id, max(level) AS level FROM files.commits WHERE case_id IN $ids GROUP BY case_id
) USING (case_id, level)
WHERE case_id IN $ids
ORDER BY case_id;

-- name: layer_digests
SELECT case_id, method, layer, op, occurrence, digest
FROM files.layers
SEMI JOIN (
    SELECT case_id, max(level) AS level FROM files.commits WHERE case_id IN $ids GROUP BY case_id
) USING (case_id, level)
WHERE case_id IN $ids AND model IN $models AND digest IS NOT NULL;

-- name: packages_of_runs
SELECT DISTINCT environment, package, version
FROM files.packages
WHERE run_id IN $run_ids AND environment IN $environments;

-- name: runs
FROM files.runs
WHERE ($run_id IS NULL OR run_id = $run_id) AND ($suite IS NULL OR suite = $suite)
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY written_at DESC) = 1
ORDER BY started_at DESC;

-- name: latest_run
FROM files.runs WHERE $suite IS NULL OR suite = $suite ORDER BY started_at DESC, written_at DESC LIMIT 1;

-- name: core_differences
SELECT model, target, toolchain, other_target, same_outputs, method, layer
FROM core_differences
WHERE run_id = $run_id AND (NOT same_outputs OR differing_layers > 0);

-- name: class_accuracy
SELECT model, target, toolchain, label, predictions, eager, runtime
FROM class_accuracy
WHERE run_id = $run_id
ORDER BY runtime - eager, try_cast(label AS BIGINT), label;

-- name: flips
SELECT
    model, target, toolchain, label, eager, runtime, count(*) OVER one_case AS total,
    coalesce(sample_name, 'sample ' || p.sample) || if(row_in_sample > 0, ', row ' || row_in_sample, '') AS "sample"
FROM predictions AS p
WHERE run_id = $run_id AND flipped
WINDOW one_case AS (PARTITION BY model, target, toolchain)
QUALIFY row_number() OVER (one_case ORDER BY p.sample, row_in_sample) <= $most
ORDER BY p.sample, row_in_sample;

-- name: cases_of_run
SELECT case_id, model, target, toolchain, standing_id
FROM files.cases
SEMI JOIN files.commits USING (case_id)
WHERE run_id = $run_id
GROUP BY ALL;

-- name: latest_conclusive
-- The latest case that says something of each model, target and toolchain; the suite's own if it has one.
SELECT model, target, toolchain, coalesce(max(case_id) FILTER (suite = $suite), max(case_id)) AS case_id
FROM files.cases
SEMI JOIN (SELECT case_id FROM files.commits WHERE case_id >= $from_id) USING (case_id)
WHERE standing_id = case_id AND NOT gate AND case_id >= $from_id AND model IN $models AND ($any_suite OR suite = $suite)
GROUP BY ALL;

-- name: latest_of_series
SELECT max(case_id) AS case_id
FROM files.cases
SEMI JOIN files.commits USING (case_id)
WHERE standing_id = case_id AND NOT gate AND series = $series AND model = $model AND toolchain = $toolchain;

-- name: accepted
SELECT series, toolchain, arg_max(case_id, accepted_at) AS case_id FROM files.acceptances GROUP BY ALL;

-- name: acceptances_of_run
FROM files.acceptances WHERE run_id = $run_id ORDER BY accepted_at;

-- name: find_case
WITH found AS (
    SELECT case_id, run_id, toolchain
    FROM files.cases
    SEMI JOIN files.commits USING (case_id)
    WHERE model = $model AND target = $target
        AND ($suite IS NULL OR suite = $suite) AND ($toolchain IS NULL OR toolchain = $toolchain)
        AND ($run_id IS NULL OR run_id = $run_id)
)
SELECT coalesce(max(case_id) FILTER (toolchain = 'current'), max(case_id)) AS case_id
FROM found
WHERE run_id = (SELECT arg_max(run_id, case_id) FROM found);

-- name: case_names
SELECT suite, model, target, toolchain, max(case_id) AS case_id, arg_max(run_id, case_id) AS run_id
FROM stored.cases
GROUP BY ALL;

-- name: open_in_suite
-- The failures that were open at $until, but for the cases of $run_id. A case that a run of the whole suite lacks is gone from it.
WITH past AS (
    SELECT * FROM runs WHERE suite = $suite AND started_at <= $until AND trigger <> 'backfill'
), heads AS (
    SELECT max(case_id) AS case_id
    FROM stored.cases
    SEMI JOIN past USING (run_id)
    WHERE NOT gate AND started_at >= (
        SELECT coalesce(max(started_at), '-infinity') FROM stored.whole_runs SEMI JOIN past USING (run_id)
    )
    GROUP BY model, target, toolchain
    HAVING arg_max(run_id, case_id) IS DISTINCT FROM $run_id
)
FROM stored.tracked
SEMI JOIN heads USING (case_id)
WHERE fixed_run_id IS NULL AND triage <> 'expected'
    AND NOT (reference_id IS NOT NULL AND case_id IN (SELECT case_id FROM files.acceptances))
ORDER BY since DESC, model, target, toolchain;

-- name: needed_artifacts
-- Those of young runs, of baselines, and of the latest run of each case. A failure is kept for as long as
-- it is open, from the run that first had it and from the latest that saw it.
WITH heads AS MATERIALIZED (
    SELECT case_id, model, target, toolchain, series, baseline_id
    FROM stored.cases SEMI JOIN stored.latest USING (case_id)
), kept AS (
    SELECT unnest([case_id, baseline_id]) AS case_id FROM heads
    UNION SELECT arg_max(a.case_id, accepted_at)
    FROM files.acceptances AS a SEMI JOIN heads USING (series, toolchain) GROUP BY series, toolchain
), failing AS (
    SELECT model, target, toolchain, unnest([since_run_id, seen_run_id]) AS run_id
    FROM stored.tracked SEMI JOIN heads USING (case_id)
    WHERE fixed_run_id IS NULL
)
SELECT DISTINCT unnest([pte_file, ptd_file, artifact_folder]) AS file
FROM stored.cases
WHERE run_id IN (
        SELECT run_id FROM runs
        WHERE coalesce(started_at > $now - to_days(coalesce($days, retention_days)::INTEGER), true)
    )
    OR case_id IN (FROM kept)
    OR (model, target, toolchain, run_id) IN (FROM failing);

-- name: layer_points
-- A module may have several taps. Each figure is that of its worst, and the digest covers them all.
SELECT
    case_id, min(sqnr_db) AS sqnr_db, min(local_sqnr_db) AS local_sqnr_db, min(float_sqnr_db) AS float_sqnr_db,
    max(local_steps) AS local_steps,
    sum(DISTINCT hash(method, op, occurrence, digest)) AS digest, bool_or(status = 'fail') AS failed
FROM files.layers
WHERE model = $model AND target = $target AND layer = $layer
GROUP BY case_id;

-- name: layer_names
SELECT DISTINCT layer FROM stored.layers WHERE model = $model AND target = $target;

-- name: view_of_run
FROM {table} WHERE run_id = $run_id;

-- name: layers_of_run
FROM layers WHERE run_id = $run_id ORDER BY model, target, toolchain, method, position;
