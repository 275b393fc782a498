package hosted

import (
	"cmp"
	"net/url"
	"os"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// Names are those of a vendor and its variables, for messages.
type Names struct {
	Vendor      string // as people write it
	KeyVariable string
	URLVariable string
}

// NewClient returns a client with key, or for "" with the one in KeyVariable.
func NewClient(names Names, key string) *Client {
	return &Client{names: names, key: cmp.Or(key, os.Getenv(names.KeyVariable)), HTTP: newHTTPClient(true), fresh: newHTTPClient(false)}
}

// Key is for a request's headers.
func (c *Client) Key() string { return c.key }

// URL returns the first of choices that is not empty, with no slash at its end.
func URL(choices ...string) string { return strings.TrimRight(cmp.Or(choices...), "/") }

// Check refuses a missing or malformed key, and URLs that are not those of web servers.
func (c *Client) Check(urls ...string) error {
	if c.key == "" {
		return errdefs.Unavailablef("there is no key for %s; set %s", c.names.Vendor, c.names.KeyVariable)
	}
	if strings.ContainsFunc(c.key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errdefs.Unavailablef("the key for %s has a space or a stray character in it; correct %s", c.names.Vendor, c.names.KeyVariable)
	}
	for _, address := range urls {
		if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
			return errdefs.Unavailablef("an address for %s does not start with https:// or http:// and a host; correct %s", c.names.Vendor, c.names.URLVariable)
		}
	}
	return nil
}
