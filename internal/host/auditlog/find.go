package auditlog

import (
	"database/sql"
	"errors"
	"fmt"

	"github.com/sable/sable/internal/base/errdefs"
)

// Find returns a filter for the one call or sandbox whose id starts with prefix.
func (r *Reader) Find(prefix string) (Filter, error) {
	switch found, err := r.Matches("", prefix); {
	case err != nil:
		return Filter{}, err
	case len(found) == 0:
		return Filter{}, errdefs.Invalidf("the audit log has no call or sandbox %q; `sable audit ls` lists them", prefix)
	case len(found) > 1:
		return Filter{}, errdefs.Invalidf("more than one id starts with %q; give more of it", prefix)
	case found[0].Call != "":
		return Filter{Call: found[0].Call}, nil
	default:
		return Filter{Sandbox: found[0].Sandbox}, nil
	}
}

// Matches returns the sandbox, or the call with its sandbox, whose id is prefix,
// or else some of those that start with it: more than one if there are. Unless
// tenant is "", it passes over the ids of others, at the cost of a seek for each.
func (r *Reader) Matches(tenant, prefix string) (found []Filter, err error) {
	for _, column := range []string{"call", "sandbox"} {
		for from, n := prefix, 0; n < 2; {
			var id, owner, sandbox string
			if err := r.c.scan(seekQuery(column), []any{from, prefix + "\U0010ffff"}, &id, &owner, &sandbox); errors.Is(err, sql.ErrNoRows) {
				break
			} else if err != nil {
				return nil, explain("read", r.c.dir, err)
			}
			from = id + "\x01"
			if tenant != "" && owner != tenant { // no id holds a control character
				continue
			}
			f := Filter{Sandbox: sandbox}
			if column == "call" {
				f.Call = id
			}
			if id == prefix {
				return []Filter{f}, nil
			}
			found, n = append(found, f), n+1
		}
	}
	return found, nil
}

func seekQuery(column string) string {
	return fmt.Sprintf("SELECT %[1]s, tenant, sandbox FROM records INDEXED BY by_%[1]s WHERE %[1]s >= ? AND %[1]s < ? AND %[1]s <> '' ORDER BY %[1]s LIMIT 1", column)
}
