package auditlog

import (
	"fmt"

	"github.com/sable/sable/internal/base/errdefs"
)

// migrations[n] takes the schema from version n to n+1. A released step is
// never edited: Verify compares a log's schema with what these steps make.
// Each new version also gets a fixture under testdata.
var migrations = []string{`
CREATE TABLE head (
	id         INTEGER PRIMARY KEY CHECK (id = 1),
	checkpoint TEXT NOT NULL
) STRICT;
CREATE TABLE records (
	seq     INTEGER PRIMARY KEY,
	time    INTEGER NOT NULL,
	kind    TEXT NOT NULL,
	tenant  TEXT NOT NULL,
	sandbox TEXT NOT NULL,
	call    TEXT NOT NULL,
	status  TEXT NOT NULL,
	prev    BLOB NOT NULL,
	sig     BLOB NOT NULL,
	body    TEXT NOT NULL,
	data    BLOB
) STRICT;
CREATE INDEX by_time    ON records (time, kind);
CREATE INDEX by_sandbox ON records (sandbox);
CREATE INDEX by_call    ON records (call, kind) WHERE call <> '';
CREATE INDEX by_tenant  ON records (tenant, time, kind) WHERE tenant <> '';
CREATE INDEX by_status  ON records (status, time, tenant) WHERE status <> '';
`}

// version returns the schema's version, and refuses one from a later release.
func (c *conn) version() (int, error) {
	var version int
	if err := c.scan("PRAGMA user_version", nil, &version); err != nil {
		return 0, err
	}
	if version < 0 || version > len(migrations) {
		return 0, errdefs.Unavailablef("the audit log in %s has schema version %d, and this sable knows versions up to %d; upgrade sable", c.dir, version, len(migrations))
	}
	return version, nil
}

// migrate brings the schema up to date in one transaction, creating the log
// and its key if there is none.
func (c *conn) migrate() error {
	version, err := c.version()
	if err != nil || version == len(migrations) {
		return err
	}
	if version == 0 {
		if err := c.exec("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"); err != nil {
			return err
		}
	}
	return c.write(func() error {
		// Another process may have got here first.
		version, err := c.version()
		if err != nil {
			return err
		}
		for n := version; n < len(migrations); n++ {
			if err := c.exec(fmt.Sprintf("%s; PRAGMA user_version = %d", migrations[n], n+1)); err != nil {
				return fmt.Errorf("migrating to schema version %d: %w", n+1, err)
			}
		}
		if version > 0 {
			return nil
		}
		key, err := ensureKey(c.dir)
		if err != nil {
			return err
		}
		head := Checkpoint{Key: key.public()}
		head.sig = key.sign(head.digest())
		return c.exec("INSERT INTO head VALUES (1, ?)", head.String())
	})
}

const schemaQuery = "SELECT coalesce(group_concat(sql, ';' ORDER BY name), '') FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*'"

// wantSchema returns the answer to schemaQuery in an untouched log.
func wantSchema() (string, error) {
	c, err := dial("", ":memory:")
	if err != nil {
		return "", err
	}
	defer c.close()
	for _, step := range migrations {
		if err := c.exec(step); err != nil {
			return "", err
		}
	}
	var schema string
	err = c.scan(schemaQuery, nil, &schema)
	return schema, err
}
