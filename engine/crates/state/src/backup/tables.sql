-- The blocks of the kept backup, and of one that is being written.
CREATE TABLE backup_blocks (
    tenant TEXT NOT NULL,
    cluster TEXT NOT NULL,
    backup TEXT NOT NULL,
    number BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (tenant, cluster, backup, number)
);

CREATE TABLE kept_backups (
    tenant TEXT NOT NULL,
    cluster TEXT NOT NULL,
    backup TEXT NOT NULL,
    PRIMARY KEY (tenant, cluster)
);
