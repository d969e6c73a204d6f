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
SELECT case_id, line
FROM placed
QUALIFY NOT gate OR backfilled OR run_id = $run_id
    OR ($lone_gates AND bool_and(gate) OVER (PARTITION BY suite, model, target, line))

-- name: one_line
SELECT DISTINCT case_id, $toolchain AS line
FROM files.cases
WHERE model = $model AND target = $target AND suite = $suite
    AND ((toolchain = $toolchain AND ($gates OR NOT gate)) OR run_id IN $linked_runs)

-- name: nights
-- $model only spares it the other models' rows.
WITH members AS MATERIALIZED (
    -- With their levels, so that one pass over the commits serves every table.
    SELECT case_id, line, max(level) AS level FROM files.commits JOIN (
{table}
    ) USING (case_id)
    GROUP BY ALL
), found AS (
    SELECT
        case_id,
        list(
            struct_pack(kind, stage, layer, triage, cause, message := message[:600])
            ORDER BY triage IS DISTINCT FROM 'new', triage = 'expected', kind, layer
        ) FILTER (severity = 'failure') AS failures,
        bool_or(kind = 'unchecked') AS unchecked
    FROM files.findings SEMI JOIN members USING (case_id, level)
    WHERE $model IS NULL OR model = $model
    GROUP BY case_id
), checked AS (
    SELECT
        case_id, bool_or(requested AND (outcome = 'not_run' OR reason IS NOT NULL)) AS unchecked,
        bool_or(name IN $repeat_checks AND outcome <> 'not_run') AS repeated
    FROM files.checks SEMI JOIN members USING (case_id, level)
    WHERE $model IS NULL OR model = $model
    GROUP BY case_id
), built AS (
    SELECT case_id, list(hash(digest)) AS programs
    FROM files.builds SEMI JOIN members USING (case_id, level)
    WHERE stage = 'program' AND ($model IS NULL OR model = $model)
    GROUP BY case_id
), fixed AS (
    SELECT case_id, min(fixed_by) AS fixed_by
    FROM files.tracked SEMI JOIN members USING (case_id, level)
    WHERE fixed_run_id = run_id AND ($model IS NULL OR model = $model)
    GROUP BY case_id
), recorded AS (
    SELECT
        c.suite, c.model, c.target, line, c.toolchain, case_id, c.run_id, c.started_at, c.status, c.skip_reason,
        c.runner, c.executorch_version, c.environment, c.series, c.new_series, c.metric_name, c.graph_cpu_ops,
        c.sram_constant_bytes,
        COLUMNS(lambda name: name IN $figures),
        d.changed, d.layer, d.delta_db, d.cause, fixed_by, failures, programs,
        coalesce(found.unchecked, false) OR coalesce(checked.unchecked, false) AS unchecked,
        repeated
    FROM files.cases AS c
    JOIN members USING (case_id, level)
    LEFT JOIN files.drift AS d USING (case_id, level)
    LEFT JOIN found USING (case_id)
    LEFT JOIN checked USING (case_id)
    LEFT JOIN built USING (case_id)
    LEFT JOIN fixed USING (case_id)
    WHERE $model IS NULL OR c.model = $model
), missed AS (
    SELECT r.suite, model, target, toolchain AS line, toolchain, epoch_ns(r.started_at) AS case_id, run_id, r.started_at, 'not_run' AS status
    FROM (
        SELECT unnest(from_json($missed, '[{"run_id":"VARCHAR","model":"VARCHAR","target":"VARCHAR","toolchain":"VARCHAR"}]'), recursive := true)
    ) JOIN runs AS r USING (run_id)
)
SELECT * REPLACE (epoch_us(started_at) AS started_at)
FROM (FROM recorded UNION ALL BY NAME FROM missed SEMI JOIN recorded USING (suite, model, target, line))
ORDER BY suite, model, target, line, case_id;

-- name: versions
SELECT DISTINCT environment, package, version FROM files.packages WHERE package IN $packages;

-- name: layer_states
-- Cases whose layers would be drawn alike get one name.
SELECT case_id, model, hex(sum(hash(
    method, position, layer, op, dtype, status, reason, modules, added_noise::FLOAT, local_steps, limit_steps, limit_db,
    sqnr_db::FLOAT, local_sqnr_db::FLOAT, float_sqnr_db::FLOAT
))) AS state
FROM stored.layers
GROUP BY ALL;

-- name: layer_columns
SELECT
    case_id, method, layer, op, dtype, status, reason, modules, added_noise, local_steps, limit_steps, limit_db,
    sqnr_db, local_sqnr_db, float_sqnr_db
FROM files.layers
SEMI JOIN (
    SELECT case_id, max(level) AS level FROM files.commits WHERE case_id IN $ids GROUP BY case_id
) USING (case_id, level)
WHERE case_id IN $ids AND model IN $models
ORDER BY case_id, method, position;

-- name: kept_runs
-- Those within their retention, each suite's latest, and those in which an open failure began.
SELECT run_id, count(case_id) AS cases
FROM runs AS r
LEFT JOIN stored.cases USING (run_id)
WHERE coalesce(r.started_at > $now - to_days(retention_days::INTEGER), true)
    OR run_id IN (SELECT arg_max(run_id, started_at) FROM runs GROUP BY suite)
    OR run_id IN (SELECT since_run_id FROM open_failures WHERE triage <> 'expected')
GROUP BY run_id;
