-- What `etdrift drop` removes, and what it must leave.

-- name: to_drop
-- It reads `files`, so that a drop that was cut short is finished by the next.
WITH everything AS MATERIALIZED (
    SELECT DISTINCT
        case_id, run_id, model, target, toolchain, series, gate, standing_id, measured_id, baseline_id,
        run_id IN $run_ids AS chosen
    FROM files.cases
), heads AS MATERIALIZED (
    FROM everything SEMI JOIN stored.latest USING (case_id)
), failing AS MATERIALIZED (
    FROM stored.tracked SEMI JOIN (FROM heads WHERE NOT gate) USING (case_id) WHERE fixed_run_id IS NULL
), pinned AS MATERIALIZED (
    SELECT unnest([case_id, reference_id]) AS case_id, 'an open failure' AS reason FROM failing
    UNION ALL SELECT e.case_id, 'an open failure'
    FROM everything AS e JOIN failing AS f USING (model, target, toolchain)
    WHERE e.run_id IN (f.since_run_id, f.seen_run_id)
    UNION ALL SELECT unnest([case_id, standing_id]), 'the latest result' FROM heads WHERE $keep_latest AND NOT gate
), survivors AS MATERIALIZED (
    SELECT series, toolchain, arg_max_null(baseline_id, case_id) AS baseline_id, arg_max_null(measured_id, case_id) AS measured_id
    FROM everything
    WHERE standing_id = case_id AND NOT gate AND (NOT chosen OR case_id IN (SELECT case_id FROM pinned))
    GROUP BY ALL
), kept AS (
    FROM pinned
    UNION ALL SELECT baseline_id, 'a baseline' FROM survivors
    UNION ALL SELECT arg_max(case_id, accepted_at), 'a baseline'
    FROM files.acceptances SEMI JOIN survivors USING (series, toolchain) GROUP BY series, toolchain
    UNION ALL SELECT measured_id, 'the latest result' FROM survivors
)
SELECT case_id, run_id, model, target, toolchain, min(reason) AS reason
FROM everything
LEFT JOIN kept USING (case_id)
WHERE chosen
GROUP BY ALL
ORDER BY case_id;

-- name: package_holders
SELECT DISTINCT case_id FROM files.packages WHERE run_id IN $run_ids;

-- name: files_of_runs
SELECT DISTINCT unnest([pte_file, ptd_file, artifact_folder]) AS file FROM files.cases WHERE run_id IN $run_ids;
