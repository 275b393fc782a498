package packages

import (
	"os"
	"testing"

	"github.com/sable/sable/internal/host/packages/indextest"
)

func TestALayerIsNotServedForAnotherIndex(t *testing.T) {
	for kind, names := range map[Kind]struct{ index, more, offline string }{
		Pip: {"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX"},
		NPM: {"npm_config_registry", "npm_config_@ours:registry", "npm_config_offline"},
	} {
		t.Run(string(kind), func(t *testing.T) {
			for name, value := range indextest.Env("https://first.test", "") {
				t.Setenv(name, value)
			}
			t.Setenv("PIP_CONFIG_FILE", os.DevNull)
			s := newStore(t)
			after := func(name, value string) Record {
				t.Setenv(name, value)
				r := recordOf("", "")
				var err error
				r.Source, err = FindSource(kind)
				must(t, err)
				return r
			}
			gets := func(r Record, want string) {
				t.Helper()
				must(t, s.Install(t.Context(), r, nil, writes(want)))
				holds(t, s.Acquire(r.Key, "", ""), want)
			}
			gets(after(names.index, "https://me:one@first.test/a/"), "first")
			holds(t, s.Acquire(after(names.index, "https://me:two@FIRST.test/a").Key, "", ""), "first")
			gets(after(names.index, "https://first.test/b"), "second")
			third := after(names.more, "https://more.test")
			gets(third, "third")
			holds(t, s.Acquire(after(names.offline, "true").Key, "", ""), "third")

			must(t, s.Install(Refreshing(t.Context()), recordOf("", ""), nil, writes("of no known index")))
			holds(t, s.Acquire(third.Key, "", ""), "of no known index")
		})
	}
}
