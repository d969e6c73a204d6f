-- Cases over the nights. `nights` takes one of the two statements before it, which choose its rows.

-- name: every_line
-- The releases of a backfill lead up to one toolchain. A gate or a bisection is no part of a nightly line.
WITH marked AS (
    SELECT
        case_id, run_id, suite, model, target, toolchain, gate,
        run_id IN (SELECT run_id FROM files.runs WHERE trigger = 'backfill') AS backfilled
    FROM stored.cases
    WHERE case_id BETWEEN $from_id AND $to_id AND ($suite IS NULL OR suite = $suite)
), placed AS (
    SELECT *, if(
        NOT backfilled, toolchain,
        coalesce(arg_max(toolchain, (toolchain = 'current', case_id)) FILTER (NOT backfilled AND NOT gate) OVER pair, 'current')
    ) AS line
    FROM marked
    WINDOW pair AS (PARTITION BY suite, model, target)
)
SELECT
    case_id, suite, model, target, line, backfilled, case_id IN (SELECT case_id FROM files.acceptances) AS accepted
FROM placed
QUALIFY NOT gate OR backfilled OR run_id = $run_id
    OR ($lone_gates AND bool_and(gate) OVER (PARTITION BY suite, model, target, line))

-- name: one_line
SELECT DISTINCT case_id, suite, model, target, $toolchain AS line, false AS backfilled, false AS accepted
FROM files.cases
WHERE model = $model AND target = $target AND suite = $suite
    AND ((toolchain = $toolchain AND ($gates OR NOT gate)) OR run_id IN $linked_runs)

-- name: nights
-- It reads the cases from $new_id on. $model only spares it the other models' rows.
WITH chosen AS MATERIALIZED (
{table}
), members AS MATERIALIZED (
    -- With their levels, so that one pass over the commits serves every table.
    SELECT case_id, line, backfilled, accepted, max(level) AS level
    FROM files.commits JOIN chosen USING (case_id)
    WHERE case_id >= $new_id
    GROUP BY ALL
), found AS (
    SELECT
        case_id,
        list(
            struct_pack(kind, stage, layer, code, triage, cause, message := message[:600])
            ORDER BY triage IS DISTINCT FROM 'new', triage = 'expected', kind, layer
        ) FILTER (severity = 'failure') AS failures,
        bool_or(kind = 'unchecked') AS unchecked
    FROM files.findings SEMI JOIN members USING (case_id, level)
    WHERE case_id >= $new_id AND ($model IS NULL OR model = $model)
    GROUP BY case_id
), checked AS (
    SELECT
        case_id, bool_or(requested AND (outcome = 'not_run' OR reason IS NOT NULL)) AS unchecked,
        bool_or(name IN $repeat_checks AND outcome <> 'not_run') AS repeated
    FROM files.checks SEMI JOIN members USING (case_id, level)
    WHERE case_id >= $new_id AND ($model IS NULL OR model = $model)
    GROUP BY case_id
), built AS (
    SELECT case_id, list(hash(digest)) AS programs
    FROM files.builds SEMI JOIN members USING (case_id, level)
    WHERE stage = 'program' AND case_id >= $new_id AND ($model IS NULL OR model = $model)
    GROUP BY case_id
), fixed AS (
    SELECT case_id, min(fixed_by) AS fixed_by
    FROM files.tracked SEMI JOIN members USING (case_id, level)
    WHERE fixed_run_id = run_id AND code IS DISTINCT FROM 'skipped' AND case_id >= $new_id
        AND ($model IS NULL OR model = $model)
    GROUP BY case_id
), recorded AS (
    SELECT
        c.suite, c.model, c.target, line, c.toolchain, case_id, c.run_id, c.started_at, c.status, c.skip_reason,
        c.runner, c.executorch_version, c.environment, c.series, c.new_series, c.metric_name, c.graph_cpu_ops,
        c.sram_constant_bytes, c.gate, backfilled, accepted, in_memory,
        COLUMNS(lambda name: name IN $figures),
        d.changed, d.layer, d.delta_db, d.cause, fixed_by, failures, programs,
        coalesce(found.unchecked, false) OR coalesce(checked.unchecked, false) AS unchecked,
        repeated
    -- A definition is too long to carry through the joins.
    FROM (SELECT *, contains(definition, $in_memory) AS in_memory FROM files.cases) AS c
    JOIN members USING (case_id, level)
    LEFT JOIN (FROM files.drift WHERE case_id >= $new_id) AS d USING (case_id, level)
    LEFT JOIN found USING (case_id)
    LEFT JOIN checked USING (case_id)
    LEFT JOIN built USING (case_id)
    LEFT JOIN fixed USING (case_id)
    WHERE c.case_id >= $new_id AND ($model IS NULL OR c.model = $model)
), missed AS (
    SELECT
        r.suite, model, target, toolchain AS line, toolchain, epoch_ns(r.started_at) AS case_id, run_id, r.started_at,
        'not_run' AS status, false AS backfilled
    FROM (
        SELECT unnest(from_json($missed, '[{"run_id":"VARCHAR","model":"VARCHAR","target":"VARCHAR","toolchain":"VARCHAR"}]'), recursive := true)
    ) JOIN runs AS r USING (run_id)
)
SELECT * REPLACE (epoch_us(started_at) AS started_at)
FROM (FROM recorded UNION ALL BY NAME FROM missed SEMI JOIN chosen USING (suite, model, target, line))
ORDER BY case_id;

-- name: versions
SELECT DISTINCT environment, package, version FROM files.packages WHERE package IN $packages;

-- name: every_case
SELECT case_id FROM stored.cases;

-- name: layer_states
-- Cases whose layers would be drawn alike get one name. It reads the cases from $new_id on.
SELECT case_id, model, state
FROM stored.cases
LEFT JOIN (
    SELECT case_id, hex(sum(hash(
        method, position, layer, op, dtype, status, reason, modules, local_steps, limit_steps, limit_db,
        sqnr_db::FLOAT, local_sqnr_db::FLOAT, float_sqnr_db::FLOAT
    ))) AS state
    FROM stored.layers
    WHERE case_id >= $new_id
    GROUP BY case_id
) USING (case_id)
WHERE case_id >= $new_id;

-- name: layer_columns
SELECT
    case_id, method, layer, op, dtype, status, reason, modules, local_steps, limit_steps, limit_db,
    sqnr_db, local_sqnr_db, float_sqnr_db
FROM files.layers
SEMI JOIN (
    SELECT case_id, max(level) AS level FROM files.commits WHERE case_id IN $ids GROUP BY case_id
) USING (case_id, level)
WHERE case_id IN $ids AND model IN $models
ORDER BY case_id, method, position;

-- name: kept_runs
-- Those within their retention, each suite's latest with and without its gates and sweeps, and those in which an open failure began.
SELECT run_id, count(case_id) AS cases, (SELECT max(accepted_at) FROM files.acceptances AS a WHERE a.run_id = r.run_id) AS accepted_at
FROM runs AS r
LEFT JOIN stored.cases USING (run_id)
WHERE coalesce(r.started_at > $now - to_days(retention_days::INTEGER), true)
    OR run_id IN (SELECT arg_max(run_id, started_at) FROM runs GROUP BY suite, against IS NULL AND trigger NOT IN ('backfill', 'bisect'))
    OR run_id IN (SELECT since_run_id FROM open_failures WHERE triage <> 'expected')
GROUP BY run_id;

-- name: last_whole_runs
SELECT suite, arg_max(run_id, started_at) AS run_id FROM stored.whole_runs GROUP BY suite;
