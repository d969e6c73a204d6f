-- The public views. `make docs` makes docs/views.md of their comments. {root} is the store's path and a slash.

-- One row for each run.
-- * run_id, suite: The run, and its suite's name
-- * started_at, finished_at: A killed run has no end
-- * trigger: `cli`, `schedule`, `manual`, `backfill` or `bisect`
-- * status: `running`, `finished` or `interrupted`. It does not say whether the cases passed
-- * planned_cases: How many it set out to run
-- * git_commit, git_branch, git_dirty: Of the suite's folder. Dirty means edits to tracked files. NULL where git
--   cannot say
-- * against: The store that gave its baseline
-- * retention_days: For its artifacts
-- * flow_run_id, etdrift_version: Prefect's id for it, and what recorded it
-- * whole_suite, dropped_cases: Whether it set out to run every case of the suite, and how many `etdrift drop`
--   removed. NULL if etdrift 0.1 recorded the run
-- * only_changed: It had `--changed`
CREATE VIEW runs AS
SELECT * EXCLUDE (written_at, level)
FROM files.runs
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY written_at DESC) = 1;

-- The packages that each toolchain of a run had.
-- * run_id, toolchain, package, version: One installed package
CREATE VIEW packages AS SELECT DISTINCT run_id, toolchain, package, version FROM stored.packages;

-- One row for each case of a run: its status and its figures.
-- * case_id: Unique, and grows with the time of recording
-- * suite, started_at: Of the run
-- * status, skip_reason: `pass`, `fail` (it ran and is wrong, or fell behind), `error` (it did not finish) or
--   `skipped`
-- * runner: What executed it: `host`, `native`, `qemu`, `ethos-u-sim`, `tosa-reference`, `cortex-m-reference`, `fvp`
--   or `command`
-- * executorch_version: In its toolchain
-- * sqnr_db, float_sqnr_db: The worst of its outputs
-- * layers_matched: Taps that were compared
-- * pte_digest, pte_bytes, output_digest: The program's SHA-256 and size, and a digest of all outputs
-- * partitions, delegated_ops, cpu_ops: Delegates, the operators inside them, and the kernel calls in the file.
--   etdrift 0.1 counted the last in the graph, with its views; drift against such a run counts as it did
-- * planned_bytes: The memory plan's size
-- * sram_bytes, flash_bytes, npu_cycles_estimated, memory_mode: From Vela
-- * npu_cycles: Counted by the runner
-- * latency_ms, seconds: Of one execution, and of all the case's steps
-- * metric_name, metric_eager, metric_quantized, metric_runtime: The task's metric on the labels
-- * series, new_series: The series' id, and why this case starts it
-- * previous_run_id, baseline_run_id: What it was compared with
-- * host, cpu_model, cpu_flags: The machine
-- * cpu_macs: Multiply-adds of the convolutions and matrix products outside the delegates
-- * median_float_sqnr_db: The median sample against eager. A summary shows it where it is 3 dB above the worst
-- * shortcuts: How it was built: `on`, `confirmed` by a [plain build](performance.md#plain-builds), `off`, or
--   `differed`, which turned them off
-- * cpu: The [Arm core](cpus.md#arm-cores) that the target names
-- * pte_path: The program's absolute path; NULL once it is pruned
-- * ptd_path, log_path: Its data and its log, which may have been pruned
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

-- How close each output of each sample is to the reference and to eager.
-- * method, sample, output: One output of one sample
-- * dtype, digest: Of the runtime's values
-- * sqnr_db, max_abs_err: Backend error: the runtime against the reference
-- * float_sqnr_db: The runtime against eager
-- * quantization_sqnr_db: The reference against eager
-- * top1_agreement, top5_agreement: The share of rows in which eager's best class is among the runtime's best 1 or 5
-- * sample_name: The sample's file, relative to `inputs`, with `[n]` when it holds several
CREATE VIEW outputs AS SELECT * EXCLUDE (case_id) FROM stored.outputs;

-- A classifier's answer for each labelled sample.
-- * sample, sample_name, row_in_sample: One labelled row of a classifier's scores
-- * label, eager, quantized, runtime: The right class, and each one's answer: a name from `classes`, or else the
--   index, as text
-- * flipped: The runtime's answer is not eager's
CREATE VIEW predictions AS
SELECT * EXCLUDE (case_id), runtime IS DISTINCT FROM eager AS flipped FROM stored.predictions;

-- A classifier's accuracy on each class.
-- * label, predictions: A class, and how many rows have it as their label
-- * eager, quantized, runtime: The share of those that each gets right
CREATE VIEW class_accuracy AS
SELECT
    run_id, model, target, toolchain, label, count(*) AS predictions,
    avg((eager IS NOT DISTINCT FROM label)::INTEGER) AS eager,
    avg((quantized = label)::INTEGER) AS quantized,
    avg((runtime IS NOT DISTINCT FROM label)::INTEGER) AS runtime
FROM stored.predictions
GROUP BY ALL;

-- The text that a language model generated, and how close it is to eager's.
-- * prompt, prompt_text, tokens: One prompt of a [language model](language.md), and how many tokens followed it
-- * first_departure, top1_agreement: The first step whose best token is not eager's, or NULL; and the share of steps
--   at which it is
-- * kl, backend_kl, quantization_kl: Mean divergence: the runtime from eager, the runtime from the reference, and
--   the reference from eager
-- * perplexity, eager_perplexity: Of eager's text: the runtime's, and eager's own
-- * eager_text, runtime_text: What each generates by itself
CREATE VIEW generations AS SELECT * EXCLUDE (case_id) FROM stored.generations;

-- How close each layer is to the reference and to eager.
-- * method, layer, op, occurrence: A tap's identity across runs. The layer is a module's path
-- * position: Its order in this run
-- * status, reason: `pass`, `fail`, `uncompared` or `ambiguous`, and why it failed or was not compared
-- * dtype, shape, digest: Of the runtime's values
-- * sqnr_db, float_sqnr_db: Accumulated error of the worst sample, against the reference and against eager
-- * local_sqnr_db, local_steps: What this layer alone added; in steps if it is quantized
-- * limit_db, limit_steps: The limit on that
-- * differing_share, bias_steps: Of a quantized layer's local error, over all samples: the share of values that
--   differ, and its mean
-- * modules: Every layer that it computes, such as a convolution and its ReLU, with `layer` last
-- * added_noise: Against eager: its noise power as a share of its signal's, less that of the layers that feed it. It
--   says where noise shows, and not which layer causes it: an outlier channel hides its own layer's noise.
--   [`advise`](advice.md) finds the cause
CREATE VIEW layers AS SELECT * EXCLUDE (case_id) FROM stored.layers;

-- A digest of each stage of each build. A case that was compared with its [stored build](performance.md#a-quiet-night)
-- has only one build.
-- * attempt, hash_seed: The build, from 1, and its Python hash seed
-- * stage: `weights`, `export`, `quantize`, `partition`, `delegates`, `memory_plan` or `program`
-- * digest, detail: Of that stage, and a short text to compare
CREATE VIEW builds AS SELECT * EXCLUDE (case_id) FROM stored.builds;

-- Which operators were delegated.
-- * op, delegated, cpu: How many of an operator are inside and outside delegates
CREATE VIEW operators AS SELECT * EXCLUDE (case_id) FROM stored.operators;

-- The operators that a backend left on the CPU. A summary lists them for Ethos-U targets, and the report for all.
-- * method, layer, op, calls: An operator of one layer, and how many times the layer calls it
-- * reason, remedy: Why the quantizer or the partitioner left it there, and what usually helps
CREATE VIEW fallbacks AS SELECT * EXCLUDE (case_id) FROM stored.fallbacks;

-- The tensors in a program's planned arenas, for cases that have `sram_bytes`: those that are live when the most bytes
-- are, and the largest others, up to 40 in all. The report draws them.
-- * method, layer, shape, bytes: The layer that writes the tensor, its dtype and shape, and its size. A shipped
--   program names the instruction in place of the layer
-- * arena, offset_bytes: Where it lies
-- * first_instruction, last_instruction, at_peak: When it is live, and whether that includes the peak
CREATE VIEW planned_tensors AS SELECT * EXCLUDE (case_id) FROM stored.planned_tensors;

-- Vela's estimates for each layer.
-- * layer, op, npu_cycles_estimated, sram_bytes: Vela's estimate for a module
-- * macs, mac_use: Its multiply-adds, and the share of the NPU's that its cycles use
CREATE VIEW npu_layers AS SELECT * EXCLUDE (case_id) FROM stored.npu_layers;

-- The scale and zero point of each quantized input and output.
-- * method, direction, name: A quantized `input` or `output` of the program
-- * dtype, scale, zero_point: Its quantization
CREATE VIEW io AS SELECT * EXCLUDE (case_id) FROM stored.io;

-- The counters that a runner reported.
-- * name, value: A runner's PMU or memory figure, or `agrees_with_simulation`
CREATE VIEW counters AS SELECT * EXCLUDE (case_id) FROM stored.counters;

-- How long each step of a case took.
-- * step, seconds: The time that a step of the case took. A [shared](performance.md#what-targets-share) step counts
--   for the case that took it
CREATE VIEW timings AS SELECT * EXCLUDE (case_id) FROM stored.timings;

-- What a case ran under, apart from its packages.
-- * name, value: A version or digest that can explain a change. Packages are in their own view
CREATE VIEW causes AS SELECT * EXCLUDE (case_id) FROM stored.causes;

-- The outcome of each check of a case.
-- * name: One of the case's [checks](matching.md#checks), or a [plug-in's](plugins.md)
-- * outcome: `passed`, `failed` or `not_run`
-- * reason: Why it did not run, or what it left out
-- * requested: False when the suite switched it off
CREATE VIEW checks AS SELECT * EXCLUDE (case_id) FROM stored.checks;

-- The failures and notices of each run.
-- * kind: `mismatch`, `output_order`, `nondeterministic_build`, `nondeterministic_run`, `buffer_overflow`,
--   `uninitialized_read`, `input_written`, `error`, `crash`, `timeout`, `over_budget`, `check_failed` (by a
--   plug-in's check, or a Cortex-M rule), `drift`, `delegation_loss`, `cost_increase`, `precision_loss` or
--   `unchecked`
-- * severity: `failure` or `notice`
-- * stage: `load`, `export`, `quantize`, `partition`, `lower` or `run`
-- * layer, code: The culprit; and an error code, signal, exception type or figure's name
-- * message, log_path: What happened, and the case's log
-- * triage, machine_fault, expected_reason: See [Triage](history.md#triage)
-- * since, since_run_id: When it first appeared
-- * cause, first_stage: What had changed then, and the first build stage that differed
-- * details: The message's figures as JSON: `check`, `value`, `limit`, `unit`, `method`, `sample` and others, each
--   where it applies
CREATE VIEW findings AS
SELECT f.* EXCLUDE (case_id, details), {root} || c.log_file AS log_path, f.details
FROM stored.findings AS f
LEFT JOIN stored.cases AS c USING (case_id);

-- One row for each run in which a series changed.
-- * suite, started_at, series: As in `cases`
-- * previous_run_id: What it changed from
-- * changed: A list of `outputs`, `layers`, `program`, `io` and the names of figures
-- * layer: The first whose values changed
-- * delta_db, baseline_delta_db: The change in accuracy against eager of the output that fared worst, since the
--   previous run and since the baseline
-- * cause, first_stage: What else changed, and the first build stage that differs
CREATE VIEW drift AS
SELECT d.* EXCLUDE (case_id), c.suite, c.started_at, c.series
FROM stored.drift AS d
JOIN stored.cases AS c USING (case_id);

-- The runs that `etdrift accept` made a baseline.
-- * suite, series: The series whose baseline this run became
-- * accepted_at, accepted_by, reason: When, who and why
CREATE VIEW acceptances AS SELECT DISTINCT * EXCLUDE (case_id, level) FROM files.acceptances;

-- The cases that a run with `--changed` did not run again. They have no row in `cases`.
-- * last_run_id, last_status: Their last result, which is in the other store if the run had `--against`
-- * open_failure, unchecked: Its first failure that is not expected, and whether a check did not run or left
--   something out
CREATE VIEW unchanged AS SELECT DISTINCT * EXCLUDE (level) FROM files.unchanged;

-- How many different programs and outputs each case has given.
-- * suite, model, target, toolchain, runs: A case, over all its runs
-- * distinct_programs, distinct_outputs, distinct_series: Upgrades and edits count too
-- * flaky_rate: The share of runs with a flaky failure, or one that a second try did not repeat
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

-- Each layer's figures, beside their change since the run before.
-- * suite, started_at, series, executorch_version: As in `cases`
-- * method, layer, op, occurrence, position, status, digest: As in `layers`
-- * sqnr_db, local_sqnr_db, float_sqnr_db, local_steps: As in `layers`
-- * changed, delta_db: Whether its values differ from the series' run before, and the change in accuracy against
--   eager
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

-- A row for each two cases of a run that executed one model's same program on different CPUs.
-- * cpu, other_target, other_cpu: The case's core, and the other case, which comes later in the suite. NULL is the
--   machine's own
-- * same_outputs: Whether the outputs have the same bits
-- * float_sqnr_db, other_float_sqnr_db: Each one's worst output against eager
-- * method, layer: The first layer whose bits differ
-- * differing_layers, compared_layers: How many do, of those that both matched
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

-- The latest result of each case in each suite. It has the columns of `cases`. A gate, a bisection or a backfill counts
-- only when the case has no other run.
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

-- The failures that are open after the latest run of each case, also those that this run could not look for. A case
-- that has left its suite is not listed: that is one which a later, finished run of the whole suite did not have.
-- * suite, kind, stage, layer, code, triage, message: As in `findings`
-- * since, since_run_id, cause, expected_reason: As in `findings`
-- * seen_run_id: The latest run that had it
-- * seen_runs, checked_runs: How many runs had it, of those that looked for it since the first; NULL if etdrift 0.1
--   recorded the row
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

-- The failures that a run found to be fixed.
-- * kind, stage, layer, code, message, since, since_run_id: A failure that this run no longer has
-- * cause: What changed in this run
CREATE VIEW fixes AS
SELECT run_id, model, target, toolchain, kind, stage, layer, code, message, since, since_run_id, fixed_by AS cause
FROM stored.tracked
WHERE fixed_run_id = run_id;

-- Whether each of your passes changed the graph.
-- * name, changed: One of the target's passes, and whether it changed the graph's operators or their arguments
CREATE VIEW passes AS SELECT * EXCLUDE (case_id) FROM stored.passes;

-- One row for each target of a hunt.
-- * hunt_id, suite, target, toolchain, executorch_version, started_at, finished_at, seed: The hunt
-- * models, operators: How many it tried
-- * changed, unchecked: The models that the target's own code changed, and those on which a check broke off
-- * pairs, modes: The pairs of operators, and the modes of an NPU's commands, that all hunts so far have reached
CREATE VIEW hunts AS SELECT DISTINCT * EXCLUDE (level) FROM files.hunts;

-- Each time that a hunt looked for a known fault.
-- * fault_id, hunt_id, seen_at, target, toolchain, executorch_version: A hunt looked for a fault on one target
-- * seen, models: Whether it was there, and in how many generated models
CREATE VIEW sightings AS SELECT DISTINCT * EXCLUDE (level) FROM files.sightings;

-- What hunts have tried on each target.
-- * target, feature: A feature is an operator, a pair such as `conv2d > relu`, a mode of an NPU's commands, or a
--   known fault's pattern in braces
-- * tried, reached, changed: The generated models that had it; those in which the backend computed it, or the fault
--   showed; and those that your code changed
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

-- The faults that [hunts](hunting.md) have found, with one row for each cause.
-- * fault_id, target, targets: Its name, the target on which it was first seen, and all on which it was
-- * kind, stage, layer, code, message: The finding of its shrunk model
-- * operators, source, source_text, folder: That model's operators, its `file.py:factory` and that file's text; and
--   the folder with its reproducer
-- * yours, reproduced: Whether it needs the target's own code, and whether the reproducer shows it
-- * first_seen, last_seen, times_seen, releases: When it showed, in how many generated models, and on which releases
--   of ExecuTorch
-- * fixed_at, fixed_in: Set once the newest release that was tried has lost it on every target
CREATE VIEW faults AS SELECT * EXCLUDE (lacking) FROM stored.hunted WHERE NOT lacking;

-- The operators that hunts have found to have no kernel. It has the columns of `faults`.
CREATE VIEW lacking AS SELECT * EXCLUDE (lacking) FROM stored.hunted WHERE lacking;
