-- A login is a token with a `subject`: the ID of the token that began it, or `oidc:` and the
-- provider's. `holder` has its name, and its clusters or groups.
ALTER TABLE tokens ADD COLUMN subject TEXT NOT NULL DEFAULT '';
ALTER TABLE tokens ADD COLUMN holder TEXT NOT NULL DEFAULT '{}';

-- `scope` lists the clusters that the requester may plan. `details` has the steps and the diff.
ALTER TABLE jobs ADD COLUMN requester TEXT NOT NULL DEFAULT 'null';
ALTER TABLE jobs ADD COLUMN approver TEXT NOT NULL DEFAULT 'null';
ALTER TABLE jobs ADD COLUMN scope TEXT NOT NULL DEFAULT 'null';
ALTER TABLE jobs ADD COLUMN headline TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN changes BIGINT NOT NULL DEFAULT 1;
ALTER TABLE jobs ADD COLUMN details TEXT NOT NULL DEFAULT 'null';
ALTER TABLE jobs ADD COLUMN log TEXT NOT NULL DEFAULT '[]';
UPDATE jobs SET requester = '{"id":"' || actor || '"}' WHERE phase IN ('queued', 'planning', 'planned');

CREATE TABLE tenant_secrets (
    tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name TEXT NOT NULL,
    about TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- `applied` is the last approved document, and `health` the last check's result. `figures` is the
-- part of that which is not encrypted. `told` sums up the findings that the webhook last got.
CREATE TABLE watched (
    tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    cluster TEXT NOT NULL,
    due BIGINT NOT NULL DEFAULT 0,
    applied TEXT NOT NULL DEFAULT 'null',
    health TEXT NOT NULL DEFAULT 'null',
    figures TEXT NOT NULL DEFAULT 'null',
    told TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (tenant, cluster)
);

INSERT INTO watched (tenant, cluster)
SELECT c.tenant, c.cluster FROM clusters c JOIN tenants t ON t.tenant = c.tenant WHERE c.record IS NOT NULL;

CREATE INDEX audit_by_tenant ON audit (tenant, number);
