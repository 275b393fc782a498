package e2bapi

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/httpx"
)

const maxPage = 100

// filter picks sandboxes from a list.
type filter struct {
	states   []string
	template string
	metadata map[string]string
	after    time.Time
}

func parseFilter(query url.Values) (f filter, err error) {
	f.template, f.metadata = query.Get("template"), map[string]string{}
	f.states = strings.Split(cmp.Or(strings.Join(query["state"], ","), "running,paused"), ",")
	for _, state := range f.states {
		if state != "running" && state != "paused" {
			return f, errdefs.Invalidf("%.40q is not a state; give running or paused", state)
		}
	}
	if text := query.Get("startedAfter"); text != "" {
		if f.after, err = time.Parse(time.RFC3339, text); err != nil {
			return f, errdefs.Invalidf("startedAfter is %.40q; give a time such as 2026-01-02T15:04:05Z", text)
		}
	}
	// The SDKs escape each name and value, make a query of them, and send that as one value.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	for name := range pairs {
		plainName, badName := url.PathUnescape(name)
		value, badValue := url.PathUnescape(pairs.Get(name))
		f.metadata[plainName], err = value, cmp.Or(err, badName, badValue)
	}
	if err != nil {
		return f, errdefs.Invalidf("the metadata filter cannot be read; write it as a query, such as user=ann&job=7, and escape that")
	}
	return f, nil
}

func (f *filter) picks(sb *sandbox) bool {
	for name, want := range f.metadata {
		if got, ok := sb.Labels[name]; !ok || got != want {
			return false
		}
	}
	return slices.Contains(f.states, sb.State()) && !sb.Created.Before(f.after) && slices.Contains([]string{"", sb.template, sb.Template}, f.template)
}

// list pages by the time of creation, so a page's token outlives its last sandbox.
func list(x *exchange) error {
	query := x.r.URL.Query()
	f, badFilter := parseFilter(query)
	limit, badLimit := httpx.Number(query, "limit", maxPage)
	from, badToken := httpx.Number(query, "nextToken", 0)
	if err := cmp.Or(badFilter, badLimit, badToken); err != nil {
		return err
	}
	if limit < 1 || limit > maxPage {
		return errdefs.Invalidf("limit is %d; give one from 1 to %d", limit, maxPage)
	}
	all, direction := x.server.sandboxes(x.caller), 1
	switch query.Get("order") {
	case "asc":
	case "", "desc":
		slices.Reverse(all)
		direction = -1
	default:
		return errdefs.Invalidf("order is %.40q; give asc or desc", query.Get("order"))
	}
	page := []object{}
	for _, sb := range all {
		at := sb.Created.UnixNano()
		if !f.picks(sb) || from != 0 && cmp.Compare(at, from) == -direction {
			continue
		}
		if len(page) == int(limit) {
			x.w.Header().Set("X-Next-Token", strconv.FormatInt(at, 10))
			break
		}
		page = append(page, sb.detail())
	}
	return x.reply(http.StatusOK, page)
}
