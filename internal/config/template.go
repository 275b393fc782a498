package config

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol/interp"
)

func (c *Config) readTemplate(name string, n node) error {
	t := c.addTemplate(name, n.location())
	keys := t.readers("")
	keys["limits"] = t.readLimits
	keys["packages"] = t.readPackages
	keys["kubernetes"] = t.readCluster
	keys["pool"] = parsed(&t.Pool, parsePool)
	keys["preload"] = texts(&t.Preload, interp.CheckModule)
	keys["fork"] = boolean(func(fork bool) { t.NoFork = !fork })
	readUser, user := keys["user"], n
	keys["user"] = func(n node) error {
		user = n
		return readUser(n)
	}
	if err := mapping(keys)(n); err != nil {
		return err
	}
	if !t.Spec.WritableRoot && !sable.IsUsualUser(t.Spec.User) {
		return user.errorf("only a sandbox with a writable root has the user %q; add writable_root: true, or leave user out", t.Spec.User)
	}
	network := t.Spec.Network
	if err := checkNetwork(egress.Config{Allow: network.AllowHosts, Pins: network.AddHosts, Secrets: network.Secrets, MaxConnections: network.MaxConnections}); err != nil {
		return n.errorf("%w", err)
	}
	return nil
}

// readers has one for each option whose key is directly beneath prefix.
func (o *Options) readers(prefix string) map[string]reader {
	keys := map[string]reader{}
	for _, option := range o.Table() {
		if key, ok := strings.CutPrefix(option.Key, prefix); ok && key != "" && !strings.Contains(key, ".") {
			keys[key] = option.read
		}
	}
	return keys
}

func (option Option) read(n node) error {
	option.markGiven()
	item := scalar(func(text string) error {
		if option.check != nil {
			if err := option.check(text); err != nil {
				return err
			}
		}
		return option.Set(text)
	})
	switch {
	case option.kind == KindBool:
		return boolean(option.field.SetBool)(n)
	case option.kind == KindVariable:
		return pairs(option.field.Addr().Interface().(*map[string]string), "variable", "NAME")(n)
	case !option.list, option.kind == KindPath && n.Kind == yaml.ScalarNode: // one file needs no brackets
		return item(n)
	}
	return n.items("[a, b]", item)
}

// readPackages takes a mapping, or a list that stands for its pip.
func (t *Template) readPackages(n node) error {
	keys := t.readers("packages.")
	if n.Kind == yaml.SequenceNode {
		return keys["pip"](n)
	}
	return mapping(keys)(n)
}

func (t *Template) readLimits(n node) error {
	if err := mapping(t.readers("limits."))(n); err != nil {
		return err
	}
	if _, err := t.Limits.Served(); err != nil {
		return n.errorf("%w", err)
	}
	return nil
}

func parsePool(text string) (*int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return nil, fmt.Errorf("%q is not the size of a pool; give a whole number, or 0 for none", text)
	}
	return &n, nil
}
