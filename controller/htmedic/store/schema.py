"""The tables of `state.db`. Migration N takes a store from version N to N + 1; a released one is never edited."""

import sqlite3
from collections.abc import Callable

from htmedic.store import format_2

Migration = str | Callable[[sqlite3.Connection], None]

MIGRATIONS: list[Migration] = [
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

    CREATE TABLE jobs (
        schedd TEXT NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, serial INTEGER PRIMARY KEY,
        submitted INTEGER, state TEXT NOT NULL, since REAL NOT NULL, queue_time INTEGER NOT NULL,
        event_time REAL NOT NULL, owner TEXT, batch TEXT, command TEXT, notes TEXT,
        request_memory_mb INTEGER, request_disk_kb INTEGER, request_cpus INTEGER, request_gpus INTEGER,
        usage_mb INTEGER, usage_time REAL, holds INTEGER, hold_code INTEGER, hold_subcode INTEGER, reason TEXT,
        last_error TEXT, cause TEXT, exit_code INTEGER, signal INTEGER, dag_id INTEGER, dag_node TEXT,
        first_request_mb INTEGER,
        hold_group TEXT,  -- a key of `htmedic holds`, while it is held
        attempts INTEGER NOT NULL, node TEXT, run INTEGER  -- the last two are those of its last attempt
    );
    CREATE INDEX jobs_by_id ON jobs (cluster, proc, schedd);
    CREATE INDEX jobs_by_state ON jobs (state, since);
    CREATE INDEX jobs_by_owner ON jobs (owner, state, schedd, cause);
    CREATE INDEX jobs_by_batch ON jobs (batch, state) WHERE batch IS NOT NULL;
    CREATE INDEX jobs_by_dag ON jobs (dag_id) WHERE dag_id IS NOT NULL;
    CREATE INDEX jobs_by_node ON jobs (node, run) WHERE node IS NOT NULL;
    CREATE INDEX jobs_by_hold ON jobs (hold_group, owner, since, cause, schedd) WHERE hold_group IS NOT NULL;

    CREATE TABLE totals (
        schedd TEXT, state TEXT, cause TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (schedd, state, cause)
    ) WITHOUT ROWID;
    CREATE TRIGGER count_new_job AFTER INSERT ON jobs BEGIN
        INSERT INTO totals VALUES (new.schedd, new.state, coalesce(new.cause, ''), 1)
            ON CONFLICT DO UPDATE SET jobs = jobs + 1;
    END;
    CREATE TRIGGER count_moved_job AFTER UPDATE ON jobs WHEN new.state != old.state OR new.cause IS NOT old.cause BEGIN
        UPDATE totals SET jobs = jobs - 1 WHERE (schedd, state, cause) = (old.schedd, old.state, coalesce(old.cause, ''));
        INSERT INTO totals VALUES (new.schedd, new.state, coalesce(new.cause, ''), 1)
            ON CONFLICT DO UPDATE SET jobs = jobs + 1;
    END;
    CREATE TRIGGER count_expired_job AFTER DELETE ON jobs BEGIN
        UPDATE totals SET jobs = jobs - 1 WHERE (schedd, state, cause) = (old.schedd, old.state, coalesce(old.cause, ''));
        DELETE FROM attempts WHERE job = old.serial;
        DELETE FROM facts WHERE job = old.serial;
    END;

    CREATE TABLE attempts (
        job INTEGER, serial INTEGER, started REAL NOT NULL, node TEXT, slot TEXT, logged INTEGER NOT NULL,
        claimed INTEGER, ended REAL, ending TEXT, reason TEXT, exit_code INTEGER, signal INTEGER, hold_code INTEGER,
        slot_memory_mb INTEGER, request_memory_mb INTEGER, usage_mb INTEGER, cpu_s REAL, run INTEGER,
        review INTEGER NOT NULL DEFAULT 0, verdict TEXT, growth_mb_s REAL,
        PRIMARY KEY (job, serial)
    ) WITHOUT ROWID;
    CREATE INDEX attempts_killed ON attempts (verdict, ended) WHERE verdict IS NOT NULL;

    -- What each family of siblings has shown of its memory, as JSON.
    CREATE TABLE lessons (family TEXT PRIMARY KEY, updated REAL NOT NULL, lesson TEXT NOT NULL) WITHOUT ROWID;

    -- Ended attempts, summed by the hour in which they ended and by the memory that they needed (0 if not measured).
    CREATE TABLE usage (
        hour INTEGER, schedd TEXT, owner TEXT, batch TEXT, need_mb INTEGER,
        attempts INTEGER NOT NULL, kills INTEGER NOT NULL, core_s REAL NOT NULL, unused_core_s REAL NOT NULL,
        lost_core_s REAL NOT NULL, mb_s REAL NOT NULL, unused_mb_s REAL NOT NULL, lost_mb_s REAL NOT NULL,
        request_mb INTEGER NOT NULL, request_cpus INTEGER NOT NULL, cores REAL NOT NULL, outgrown_mb INTEGER NOT NULL,
        PRIMARY KEY (hour, schedd, owner, batch, need_mb)
    ) WITHOUT ROWID;

    -- Events and queue differences, as JSON.
    CREATE TABLE facts (job INTEGER NOT NULL, time REAL NOT NULL, source TEXT NOT NULL, news TEXT NOT NULL);
    CREATE INDEX facts_by_job ON facts (job);

    CREATE TABLE runs (
        node TEXT, key INTEGER, started REAL NOT NULL, first_received REAL NOT NULL, last_received REAL NOT NULL,
        slot TEXT, source TEXT, claimed_job TEXT, ended REAL, sampled REAL, approximate INTEGER NOT NULL,
        demand_kib INTEGER, max_demand_kib INTEGER, peak_kib INTEGER, limit_kib INTEGER, max_escaped_kib INTEGER,
        cpu_ms INTEGER, cores REAL, oom_kills INTEGER, limit_hits INTEGER, saved REAL NOT NULL,
        max_cache_kib INTEGER, io_kib INTEGER, ancestor_hits INTEGER, curve BLOB NOT NULL, next_look REAL NOT NULL,
        looked REAL, looked_cpu_ms INTEGER, looked_io_kib INTEGER, progressed REAL, longest_quiet_s REAL NOT NULL,
        closed REAL, demand_before_kib INTEGER, hit_own_limit INTEGER, crowded INTEGER NOT NULL, limit_ooms INTEGER,
        PRIMARY KEY (node, key)
    ) WITHOUT ROWID;

    CREATE TABLE nodes (
        name TEXT PRIMARY KEY, seen REAL NOT NULL, missing_batches INTEGER NOT NULL, last_gap REAL,
        clock_offset_s REAL NOT NULL, running INTEGER NOT NULL, interval_s REAL, status TEXT
    ) WITHOUT ROWID;

    -- The last batch taken from each spool.
    CREATE TABLE marks (node TEXT, spool BLOB, number INTEGER NOT NULL, PRIMARY KEY (node, spool)) WITHOUT ROWID;

    CREATE TABLE journal (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL,
        schedd TEXT NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, submitted INTEGER NOT NULL,
        owner TEXT, lineage TEXT NOT NULL, occasion TEXT NOT NULL,
        rule TEXT, who TEXT NOT NULL, kind TEXT NOT NULL, outcome TEXT NOT NULL, reason TEXT NOT NULL,
        attribute TEXT, before INTEGER, after INTEGER, evidence TEXT NOT NULL,
        detail TEXT, settled REAL, new_cluster INTEGER,
        judged TEXT NOT NULL, token TEXT NOT NULL, note TEXT NOT NULL, notify INTEGER NOT NULL, pid INTEGER NOT NULL,
        free INTEGER NOT NULL DEFAULT 0,  -- it spends none of the job's attempts
        failed_on TEXT, avoid TEXT, seen TEXT,  -- the last two as JSON: nodes to avoid, and what the ad does not hold
        ad BLOB  -- the job's ClassAd as it was judged, compressed
    );
    CREATE INDEX journal_by_lineage ON journal (lineage);
    CREATE INDEX journal_by_job ON journal (cluster, proc, schedd);
    CREATE INDEX journal_by_clone ON journal (new_cluster, schedd) WHERE new_cluster IS NOT NULL;
    CREATE INDEX journal_unsettled ON journal (schedd) WHERE outcome IN ('pending', 'unknown');
    CREATE INDEX journal_of_resubmits ON journal (schedd) WHERE kind = 'resubmit';
    CREATE INDEX journal_by_node ON journal (failed_on, time) WHERE failed_on IS NOT NULL;
    CREATE INDEX journal_by_time ON journal (time);
    CREATE INDEX journal_by_owner ON journal (owner);
    CREATE INDEX journal_by_rule ON journal (rule);
    CREATE INDEX journal_by_outcome ON journal (outcome);

    -- Outlives the entries, so that its sums never fall. `hour` counts from 1970; a person's actions have the rule ''.
    CREATE TABLE journal_totals (
        hour INTEGER, rule TEXT, kind TEXT, outcome TEXT, entries INTEGER NOT NULL, PRIMARY KEY (hour, rule, kind, outcome)
    ) WITHOUT ROWID;
    CREATE TRIGGER count_new_entry AFTER INSERT ON journal BEGIN
        INSERT INTO journal_totals VALUES (CAST(new.time / 3600 AS INTEGER), coalesce(new.rule, ''), new.kind, new.outcome, 1)
            ON CONFLICT DO UPDATE SET entries = entries + 1;
    END;
    CREATE TRIGGER count_settled_entry AFTER UPDATE OF outcome ON journal BEGIN
        UPDATE journal_totals SET entries = entries - 1
            WHERE (hour, rule, kind, outcome) = (CAST(old.time / 3600 AS INTEGER), coalesce(old.rule, ''), old.kind, old.outcome);
        INSERT INTO journal_totals VALUES (CAST(new.time / 3600 AS INTEGER), coalesce(new.rule, ''), new.kind, new.outcome, 1)
            ON CONFLICT DO UPDATE SET entries = entries + 1;
    END;
    """,
    format_2.migrate,
]
