-- What etdrift itself asks. A $name that is NULL does not filter.

-- name: stamp
SELECT stamp FROM history.stored.stamp;

-- name: read_only
-- As a table function's argument, a statement can only be a query: COPY, SET and the like are refused.
FROM query({statement});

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

-- name: packages_of_runs
SELECT DISTINCT environment, package, version
FROM files.packages
WHERE run_id IN $run_ids AND environment IN $environments;

-- name: runs
FROM files.runs
WHERE ($run_id IS NULL OR run_id = $run_id) AND ($suite IS NULL OR suite = $suite)
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY written_at DESC) = 1
ORDER BY started_at DESC;

-- name: cases_of_run
SELECT case_id, model, target, toolchain, standing_id
FROM files.cases
SEMI JOIN files.commits USING (case_id)
WHERE run_id = $run_id
GROUP BY ALL;

-- name: precedents
-- The latest case that says something of each model, target and toolchain; the suite's own if it has one.
SELECT model, target, toolchain, coalesce(max(case_id) FILTER (suite = $suite), max(case_id)) AS case_id
FROM files.cases
SEMI JOIN (SELECT case_id FROM files.commits WHERE case_id >= $from_id) USING (case_id)
WHERE standing_id = case_id AND NOT gate AND case_id >= $from_id AND model IN $models AND ($any_suite OR suite = $suite)
GROUP BY ALL;

-- name: latest_of_series
SELECT max(case_id) AS case_id
FROM stored.cases
WHERE standing_id = case_id AND NOT gate AND series = $series AND model = $model AND toolchain = $toolchain;

-- name: accepted
SELECT series, toolchain, arg_max(case_id, accepted_at) AS case_id FROM files.acceptances GROUP BY ALL;

-- name: find_case
SELECT max(case_id) AS case_id
FROM stored.cases
WHERE model = $model AND target = $target
    AND ($suite IS NULL OR suite = $suite) AND ($toolchain IS NULL OR toolchain = $toolchain);

-- name: case_names
SELECT DISTINCT suite, model, target, toolchain FROM stored.cases;
