package policy_test

import (
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// host holds paths, with a slash after each folder.
type host []string

func (h host) Type(rel string) (fs.FileMode, bool) {
	for _, path := range h {
		if path == rel {
			return 0, true
		} else if strings.HasPrefix(path, rel+"/") {
			return fs.ModeDir, true
		}
	}
	return 0, false
}

func (host) Content(string) (io.ReadCloser, error) { return nil, fs.ErrNotExist }

func (host) Line(string) string { return "" }

func judge(has host, hide ...string) *policy.Policy {
	return policy.New(policy.Config{Host: "/home/me/app", Guest: "/workspace", Cwd: "/home/me", Redact: true, Hide: protocol.Texts(append(policy.DefaultHide(), hide...))}, has)
}

func want(t *testing.T, p *policy.Policy, sight policy.Sight, rule policy.Rule, paths string) {
	t.Helper()
	for path := range strings.FieldsSeq(paths) {
		kind := fs.FileMode(0)
		if strings.HasSuffix(path, "/") {
			kind = fs.ModeDir
		}
		if place := p.Judge(strings.TrimSuffix(path, "/"), kind); place.Sight != sight || place.Rule != rule {
			t.Errorf("%s has sight %d and rule %d, not %d and %d", path, place.Sight, place.Rule, sight, rule)
		}
	}
}

func TestCredentialsAreHiddenInEverySpelling(t *testing.T) {
	want(t, judge(nil), policy.Hidden, policy.Held, `.env a/b/.env.local prod.env .env~ .ENV .env. .env::$DATA .e`+"\u200c"+`nv .netrc .pypirc .git-credentials
		keys/id_rsa id_rſa id_rsa.bak .id_rsa.swp .env.swp #.env# .env___jb_tmp___ .ssh/config .aws/ .npmrc~ node_modules/x/.env`)
	want(t, judge(nil), policy.Shown, policy.Plain, ".env.example .env.local.sample example.env id_rsa.pub environment.py env/ .environment cacert.pem")
	want(t, judge(host{".env/pyvenv.cfg"}), policy.Shown, policy.Plain, ".env/ .env/bin/python")
	want(t, judge(nil), policy.Redacted, policy.Held, ".npmrc web/.yarnrc.yml")
}

func TestTheLastGlobDecides(t *testing.T) {
	p := judge(nil, "!.env.test", "*.example", "!.npmrc", "conf/*.key", "app/private")
	want(t, p, policy.Shown, policy.Plain, ".env.test other/conf/a.key")
	want(t, p, policy.Hidden, policy.Held, ".env .env.example conf/a.key private/ private/x")
	want(t, p, policy.Shown, policy.Held, ".npmrc")
	if !p.Judge("conf", fs.ModeDir).Anchored() || p.Judge("src", fs.ModeDir).Anchored() {
		t.Error("conf, and not src, holds what is hidden by its path")
	}
}

func TestWhatRunsUnaskedIsHeld(t *testing.T) {
	p := judge(nil)
	want(t, p, policy.Shown, policy.Held, ".husky/pre-commit .envrc a/.vscode/tasks.json .VSCode .mcp.json .claude/settings.json x.code-workspace")
	want(t, p, policy.Shown, policy.Plain, "node_modules/x/.vscode/tasks.json tools/hooks/pre-commit")
	p.HoldAlso("tools/hooks")
	want(t, p, policy.Shown, policy.Held, "tools/hooks/pre-commit tools") // as a link, the latter would lead elsewhere
	want(t, p, policy.Shown, policy.Plain, "tools/ tools/build.sh")
}

func TestTheCodeNeverMakesARepositoryOnTheHost(t *testing.T) {
	p := judge(host{"half/HEAD", "other/objects/", "bare/HEAD", "bare/objects/"})
	want(t, p, policy.Shown, policy.HeldGit, ".git/ .git/HEAD a/.git a/.GIT/config a/git~1/ new/HEAD half/objects/ half/commondir other/head bare/hooks/update")
	want(t, p, policy.Shown, policy.Plain, "src/head src/objects/ half/config")
	want(t, p, policy.Redacted, policy.Private, "bare/config bare/conﬁg")
}
