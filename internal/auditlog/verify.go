package auditlog

import (
	"errors"
	"fmt"
	"math"

	"github.com/sable/sable/internal/inert"
)

// Verify checks the whole log. An error that is a *Broken names the first
// fault; any other means that the check could not be made.
func (r *Reader) Verify(trust Trust) (Report, error) {
	var report Report
	err := r.c.read(func() error {
		schemaErr := r.c.checkSchema()
		chain, err := r.c.walk(trust, math.MaxInt64)
		if err == nil {
			err = chain.finish()
			report = chain.report
		}
		// A fault in a record says more than the change of schema that let it in.
		if _, broken := errors.AsType[*Broken](err); broken || err != nil && schemaErr == nil {
			return err
		}
		if schemaErr != nil {
			return schemaErr
		}
		return r.c.checkIndexes()
	})
	if isDamaged(err) {
		err = &Broken{Reason: "the database is damaged: " + err.Error()}
	}
	return report, explain("read", r.c.dir, err)
}

// walk feeds a chain the records up to and including through.
func (c *conn) walk(trust Trust, through int64) (*chain, error) {
	head, err := c.checkedHead()
	if err != nil {
		return nil, err
	}
	chain, err := newChain(head, trust, false)
	if err != nil {
		return nil, err
	}
	err = c.records("SELECT "+columns+" FROM records r WHERE r.seq <= ? ORDER BY r.seq", []any{through}, chain.add)
	if isDamaged(err) {
		return nil, chain.fail(chain.at.seq+1, "cannot be read: the database is damaged")
	} else if broken, ok := errors.AsType[*Broken](err); ok && broken.Seq > chain.at.seq {
		return nil, chain.fail(broken.Seq, broken.Reason)
	}
	return chain, err
}

// checkSchema finds a trigger, a view or a narrowed index, any of which could
// hide records from a listing and leave the chain whole.
func (c *conn) checkSchema() error {
	want, err := wantSchema()
	if err != nil {
		return err
	}
	var got string
	if err := c.scan(schemaQuery, nil, &got); err != nil {
		return err
	}
	if got != want {
		return &Broken{Reason: "the database's tables, indexes or triggers were changed"}
	}
	return nil
}

// checkIndexes finds an index that disagrees with the records.
func (c *conn) checkIndexes() error {
	var verdict string
	if err := c.exec("PRAGMA cache_size = -65536"); err != nil {
		return err
	}
	if err := c.scan("PRAGMA integrity_check(1)", nil, &verdict); err != nil {
		return err
	}
	if verdict != "ok" {
		return &Broken{Reason: fmt.Sprintf("the database or one of its indexes was changed: %s", inert.Line(verdict, 200))}
	}
	return nil
}
