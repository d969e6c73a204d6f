-- The public views, which docs/history.md describes. {root} is the store's path with a slash at its end.

CREATE VIEW runs AS
SELECT * EXCLUDE (written_at, level)
FROM files.runs
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY written_at DESC) = 1;

CREATE VIEW packages AS SELECT DISTINCT run_id, toolchain, package, version FROM stored.packages;

CREATE VIEW cases AS
SELECT
    run_id, model, target, toolchain, suite, started_at, status, skip_reason, runner, executorch_version,
    sqnr_db, float_sqnr_db, layers_matched, pte_digest, pte_bytes, output_digest,
    partitions, delegated_ops, cpu_ops, planned_bytes, sram_bytes, flash_bytes,
    npu_cycles, npu_cycles_estimated, memory_mode, latency_ms, seconds,
    metric_name, metric_eager, metric_quantized, metric_runtime,
    series, new_series, previous_run_id, baseline_run_id, host, cpu_model, cpu_flags,
    programs.file AS pte_path, {root} || ptd_file AS ptd_path, {root} || log_file AS log_path, case_id,
    cpu, cpu_macs, median_float_sqnr_db, shortcuts
FROM stored.cases
LEFT JOIN glob({programs}) AS programs ON programs.file = {root} || pte_file;

CREATE VIEW outputs AS SELECT * EXCLUDE (case_id) FROM stored.outputs;

CREATE VIEW predictions AS
SELECT * EXCLUDE (case_id), runtime IS DISTINCT FROM eager AS flipped FROM stored.predictions;

CREATE VIEW class_accuracy AS
SELECT
    run_id, model, target, toolchain, label, count(*) AS predictions,
    avg((eager IS NOT DISTINCT FROM label)::INTEGER) AS eager,
    avg((quantized = label)::INTEGER) AS quantized,
    avg((runtime IS NOT DISTINCT FROM label)::INTEGER) AS runtime
FROM stored.predictions
GROUP BY ALL;

CREATE VIEW generations AS SELECT * EXCLUDE (case_id) FROM stored.generations;
CREATE VIEW layers AS SELECT * EXCLUDE (case_id) FROM stored.layers;

CREATE VIEW builds AS SELECT * EXCLUDE (case_id) FROM stored.builds;

CREATE VIEW operators AS SELECT * EXCLUDE (case_id) FROM stored.operators;

CREATE VIEW fallbacks AS SELECT * EXCLUDE (case_id) FROM stored.fallbacks;

CREATE VIEW planned_tensors AS SELECT * EXCLUDE (case_id) FROM stored.planned_tensors;

CREATE VIEW npu_layers AS SELECT * EXCLUDE (case_id) FROM stored.npu_layers;

CREATE VIEW io AS SELECT * EXCLUDE (case_id) FROM stored.io;

CREATE VIEW counters AS SELECT * EXCLUDE (case_id) FROM stored.counters;

CREATE VIEW timings AS SELECT * EXCLUDE (case_id) FROM stored.timings;

CREATE VIEW causes AS SELECT * EXCLUDE (case_id) FROM stored.causes;

CREATE VIEW checks AS SELECT * EXCLUDE (case_id) FROM stored.checks;

CREATE VIEW findings AS
SELECT f.* EXCLUDE (case_id, details), {root} || c.log_file AS log_path, f.details
FROM stored.findings AS f
LEFT JOIN stored.cases AS c USING (case_id);

CREATE VIEW drift AS
SELECT d.* EXCLUDE (case_id), c.suite, c.started_at, c.series
FROM stored.drift AS d
JOIN stored.cases AS c USING (case_id);

CREATE VIEW acceptances AS SELECT DISTINCT * EXCLUDE (case_id, level) FROM files.acceptances;

CREATE VIEW unchanged AS SELECT DISTINCT * EXCLUDE (level) FROM files.unchanged;

CREATE VIEW determinism AS
SELECT
    model, target, toolchain, suite,
    count(*) AS runs,
    count(DISTINCT pte_digest) AS distinct_programs,
    count(DISTINCT output_digest) AS distinct_outputs,
    count(DISTINCT series) AS distinct_series,
    avg((case_id IN (
        SELECT case_id FROM stored.findings WHERE triage = 'flaky' OR contains(details, '"repeated":false')
    ))::INTEGER) AS flaky_rate
FROM stored.cases
GROUP BY ALL;

CREATE VIEW layer_trends AS
SELECT
    l.run_id, l.model, l.target, l.toolchain, c.suite, c.started_at, c.series, c.executorch_version,
    l.method, l.layer, l.op, l.occurrence, l.position, l.status, l.digest,
    l.sqnr_db, l.local_sqnr_db, l.float_sqnr_db, l.local_steps,
    l.digest <> lag(l.digest) OVER earlier AS changed,
    CASE
        WHEN l.float_sqnr_db = lag(l.float_sqnr_db) OVER earlier THEN 0  -- infinity less infinity is NaN
        ELSE l.float_sqnr_db - lag(l.float_sqnr_db) OVER earlier
    END AS delta_db
FROM stored.layers AS l
JOIN stored.cases AS c USING (case_id)
WINDOW earlier AS (
    PARTITION BY l.model, l.target, l.toolchain, c.suite, c.series, l.method, l.layer, l.op, l.occurrence
    ORDER BY case_id
);

CREATE VIEW core_differences AS
WITH pairs AS (
    SELECT
        a.run_id, a.model, a.target, a.toolchain, a.cpu, b.target AS other_target, b.cpu AS other_cpu,
        a.output_digest = b.output_digest AS same_outputs, a.float_sqnr_db, b.float_sqnr_db AS other_float_sqnr_db,
        a.case_id, b.case_id AS other_id
    FROM stored.cases AS a
    JOIN stored.cases AS b USING (run_id, model, toolchain, pte_digest)
    WHERE a.position < b.position AND a.cpu IS DISTINCT FROM b.cpu AND a.runner IS NOT NULL AND b.runner IS NOT NULL
),
parting AS (
    SELECT
        p.case_id, p.other_id, count(*) AS compared_layers, count(*) FILTER (x.digest <> y.digest) AS differing_layers,
        first({{'method': x.method, 'layer': x.layer}} ORDER BY x.method, x.position) FILTER (x.digest <> y.digest) AS place
    FROM pairs AS p
    JOIN stored.layers AS x ON x.case_id = p.case_id AND x.run_id = p.run_id
    JOIN stored.layers AS y ON y.case_id = p.other_id AND y.run_id = p.run_id
        AND (x.method, x.layer, x.op, x.occurrence) = (y.method, y.layer, y.op, y.occurrence)
    WHERE x.digest IS NOT NULL AND y.digest IS NOT NULL
    GROUP BY ALL
)
SELECT pairs.* EXCLUDE (case_id, other_id), place.method, place.layer, differing_layers, compared_layers
FROM pairs
LEFT JOIN parting USING (case_id, other_id);

CREATE VIEW stored.latest AS
SELECT coalesce(max(case_id) FILTER (NOT gate), max(case_id)) AS case_id
FROM stored.cases
GROUP BY suite, model, target, toolchain;

CREATE VIEW latest AS FROM cases SEMI JOIN stored.latest USING (case_id);

-- A case that such a run lacks has left the suite.
CREATE VIEW stored.whole_runs AS
FROM runs
SEMI JOIN (SELECT run_id, count(*) AS planned_cases FROM stored.cases GROUP BY run_id) USING (run_id, planned_cases)
WHERE whole_suite AND status = 'finished' AND against IS NULL AND trigger NOT IN ('backfill', 'bisect');

CREATE VIEW stored.departed AS
SELECT max(case_id) AS case_id
FROM stored.cases
JOIN (SELECT suite, max(started_at) AS whole_at FROM stored.whole_runs GROUP BY suite) USING (suite)
WHERE NOT gate AND run_id NOT IN (SELECT run_id FROM runs WHERE trigger = 'backfill')
GROUP BY suite, model, target, toolchain, whole_at
HAVING max(started_at) < whole_at;

CREATE VIEW open_failures AS
SELECT
    t.run_id, t.model, t.target, t.toolchain, c.suite, t.kind, t.stage, t.layer, t.code, t.triage, t.message,
    t.since, t.since_run_id, t.seen_run_id, t.cause, t.expected_reason, t.seen_runs, t.checked_runs
FROM stored.tracked AS t
JOIN stored.cases AS c USING (case_id)
SEMI JOIN stored.latest USING (case_id)
ANTI JOIN stored.departed USING (case_id)
WHERE t.fixed_run_id IS NULL
    -- Accepting a run settles its drift and cost at once.
    AND NOT (t.reference_id IS NOT NULL AND t.case_id IN (SELECT case_id FROM files.acceptances));

CREATE VIEW fixes AS
SELECT run_id, model, target, toolchain, kind, stage, layer, code, message, since, since_run_id, fixed_by AS cause
FROM stored.tracked
WHERE fixed_run_id = run_id;

CREATE VIEW passes AS SELECT * EXCLUDE (case_id) FROM stored.passes;

CREATE VIEW hunts AS SELECT DISTINCT * EXCLUDE (level) FROM files.hunts;

CREATE VIEW sightings AS SELECT DISTINCT * EXCLUDE (level) FROM files.sightings;

CREATE VIEW coverage AS
SELECT target, feature, sum(tried)::BIGINT AS tried, sum(reached)::BIGINT AS reached, sum(changed)::BIGINT AS changed
FROM (SELECT DISTINCT * EXCLUDE (level) FROM files.coverage)
GROUP BY ALL;

-- A fault is fixed once the newest release that was tried has lost it on every target.
CREATE VIEW stored.hunted AS
WITH ranked AS (
    SELECT *, [try_cast(part AS INTEGER) FOR part IN regexp_extract_all(executorch_version, '\d+')[:3]] AS release
    FROM sightings
), on_targets AS (
    SELECT fault_id, arg_max(ranked, (release, seen_at)) AS latest FROM ranked GROUP BY fault_id, target
), states AS (
    SELECT
        fault_id,
        CASE WHEN NOT bool_or(latest.seen) THEN max(latest.seen_at) END AS fixed_at,
        CASE WHEN NOT bool_or(latest.seen) THEN arg_max(latest.executorch_version, latest.seen_at) END AS fixed_in
    FROM on_targets
    GROUP BY fault_id
), seen AS (
    SELECT
        fault_id, list_sort(list(DISTINCT target)) AS targets, min(seen_at) AS first_seen, max(seen_at) AS last_seen,
        sum(models)::BIGINT AS times_seen, list_sort(list(DISTINCT executorch_version)) AS releases
    FROM sightings
    WHERE seen
    GROUP BY fault_id
)
SELECT
    fault_id, target, targets, kind, stage, layer, code, message, operators, yours,
    {root} || 'faults/' || fault_id || '/model.py:model' AS source, {root} || 'faults/' || fault_id AS folder,
    reproduced, first_seen, last_seen, times_seen, releases, fixed_at, fixed_in, source_text, lacking
FROM files.fault_models JOIN seen USING (fault_id) JOIN states USING (fault_id)
QUALIFY row_number() OVER (PARTITION BY fault_id ORDER BY found_at, written_at DESC) = 1;

CREATE VIEW faults AS SELECT * EXCLUDE (lacking) FROM stored.hunted WHERE NOT lacking;

CREATE VIEW lacking AS SELECT * EXCLUDE (lacking) FROM stored.hunted WHERE lacking;
