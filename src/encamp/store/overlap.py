"""The database itself refuses anything beside a whole host's booking, whatever the code above it does.

Instances may overlap each other. That they fit is settled under the write lock.
"""

NO_OVERLAP = {
    "sqlite": [
        f"""CREATE TRIGGER no_overlap_on_{action.lower()} AFTER {action} ON allocations
    WHEN EXISTS (
        SELECT 1 FROM allocations
        WHERE host = NEW.host AND ends > NEW.starts AND starts < NEW.ends AND rowid != NEW.rowid
        AND (vcpus IS NULL OR NEW.vcpus IS NULL)
    )
    BEGIN SELECT RAISE(ABORT, 'the host is booked already'); END"""
        for action in ("INSERT", "UPDATE")
    ],
    "postgresql": [
        "CREATE EXTENSION IF NOT EXISTS btree_gist",  # a trusted one: the database's owner may add it
        "ALTER TABLE allocations ADD CONSTRAINT no_overlap EXCLUDE USING gist "
        "(host WITH =, int8range(starts, ends) WITH &&, "
        "(CASE WHEN vcpus IS NULL THEN booking || '/' || slot::text ELSE '' END) WITH <>)",
    ],
}
