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
	return slices.Contains(f.states, sb.State()) && !sb.Created.Before(f.after) && slices.Contains([]string{"", sb.template, sb.Template, sb.builtID}, f.template)
}

func list(x *exchange) error {
	query := x.r.URL.Query()
	f, err := parseFilter(query)
	if err != nil {
		return err
	}
	order := query.Get("order")
	if order != "" && order != "asc" && order != "desc" {
		return errdefs.Invalidf("order is %.40q; give asc or desc", order)
	}
	picked := slices.DeleteFunc(x.server.sandboxes(x.caller), func(sb *sandbox) bool { return !f.picks(sb) })
	return replyPage(x, picked, order == "asc", func(sb *sandbox) time.Time { return sb.Created }, (*sandbox).detail)
}

func pageLimit(query url.Values) (int, error) {
	limit, err := httpx.Number(query, "limit", maxPage)
	if err == nil && (limit < 1 || limit > maxPage) {
		err = errdefs.Invalidf("limit is %d; give one from 1 to %d", limit, maxPage)
	}
	return int(limit), err
}

// replyPage answers with a page of all, which has the oldest first. It pages by the time of creation, so a token outlives its page's last item.
func replyPage[T any](x *exchange, all []T, oldestFirst bool, created func(T) time.Time, describe func(T) object) error {
	limit, badLimit := pageLimit(x.r.URL.Query())
	from, badToken := httpx.Number(x.r.URL.Query(), "nextToken", 0)
	if err := cmp.Or(badLimit, badToken); err != nil {
		return err
	}
	direction := 1
	if !oldestFirst {
		slices.Reverse(all)
		direction = -1
	}
	page := []object{}
	for _, item := range all {
		at := created(item).UnixNano()
		if from != 0 && cmp.Compare(at, from) == -direction {
			continue
		}
		if len(page) == limit {
			x.w.Header().Set("X-Next-Token", strconv.FormatInt(at, 10))
			break
		}
		page = append(page, describe(item))
	}
	return x.reply(http.StatusOK, page)
}
