package auditlog

import (
	"errors"
	"fmt"
	"math"

	"github.com/sable/sable/internal/base/termsafe"
)

// Verify checks the whole log. An error that is a *Broken names the first
// fault; any other means that the check could not be made.
func (r *Reader) Verify(trust Trust) (Report, error) {
	report, _, err := r.verify(trust, nil)
	return report, err
}

// verify also returns the head that it checked up to. step is as for feed.
func (r *Reader) verify(trust Trust, step func(*chain) error) (report Report, head Checkpoint, err error) {
	err = r.c.read(func() error {
		schemaErr := r.c.checkSchema()
		chain, err := r.c.walk(trust, math.MaxInt64, step)
		if err == nil {
			err = chain.finish()
			report, head = chain.report, chain.head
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
	return report, head, explain("read", r.c.dir, err)
}

// walk feeds a chain the records up to and including through.
func (c *conn) walk(trust Trust, through int64, step func(*chain) error) (*chain, error) {
	head, err := c.checkedHead()
	if err != nil {
		return nil, err
	}
	chain, err := newChain(head, trust, false)
	if err != nil {
		return nil, err
	}
	return chain, c.feed(chain, math.MinInt64, through, step)
}

// feed gives a chain the records within those bounds. Unless it is nil, step is
// called after each, and ends the walk if it fails.
func (c *conn) feed(chain *chain, from, through int64, step func(*chain) error) error {
	err := c.records("SELECT "+columns+" FROM records r WHERE r.seq BETWEEN ? AND ? ORDER BY r.seq", []any{from, through}, func(r *Record) error {
		if err := chain.add(r); err != nil || step == nil {
			return err
		}
		return step(chain)
	})
	if isDamaged(err) {
		return chain.fail(chain.at.seq+1, "cannot be read: the database is damaged")
	} else if broken, ok := errors.AsType[*Broken](err); ok && broken.Seq > chain.at.seq {
		return chain.fail(broken.Seq, broken.Reason)
	}
	return err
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
		return &Broken{Reason: fmt.Sprintf("the database or one of its indexes was changed: %s", termsafe.Line(verdict, 200))}
	}
	return nil
}
