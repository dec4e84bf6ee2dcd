"""The database itself refuses a double booking, whatever the code above it does."""

NO_OVERLAP = {
    "sqlite": [
        f"""CREATE TRIGGER no_overlap_on_{action.lower()} AFTER {action} ON allocations
    WHEN EXISTS (
        SELECT 1 FROM allocations
        WHERE host = NEW.host AND ends > NEW.starts AND starts < NEW.ends AND rowid != NEW.rowid
    )
    BEGIN SELECT RAISE(ABORT, 'the host is booked already'); END"""
        for action in ("INSERT", "UPDATE")
    ],
    "postgresql": [
        "CREATE EXTENSION IF NOT EXISTS btree_gist",  # a trusted one: the database's owner may add it
        "ALTER TABLE allocations ADD CONSTRAINT no_overlap EXCLUDE USING gist "
        "(host WITH =, int8range(starts, ends) WITH &&)",
    ],
}
