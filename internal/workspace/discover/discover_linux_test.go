package discover

import (
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/workspace/policy"
)

func expect(t *testing.T, p *policy.Policy, sight policy.Sight, rule policy.Rule, rels string) {
	t.Helper()
	for rel := range strings.FieldsSeq(rels) {
		if place := p.Judge(rel, 0); place.Sight != sight || place.Rule != rule {
			t.Errorf("%s has sight %d and rule %d, want %d and %d", rel, place.Sight, place.Rule, sight, rule)
		}
	}
}

func TestLinks(t *testing.T) {
	dir := gittest.Folder(t, `mkdir -p conf/real tools node_modules/p; touch conf/real/prod conf/real/other plain
		ln -s conf/real via; ln -s via/prod second; ln -s second .env; ln -s $PWD/absolute a.env; ln -s ../$(basename $PWD)/around b.env
		ln -s loop.env loop.env; ln -s /nowhere c.env; ln -s . d.env; ln -s plain ordinary; ln -s ../../skipped node_modules/p/.env
		ln -s tools .vscode; ln -s ../task tools/tasks.json; touch .netrc .pgpass; ln .netrc twin`)
	root, p := gittest.Open(t, dir)
	if !Link(root, p, ".env") || Link(root, p, ".env") || Link(root, p, "ordinary") {
		t.Error("Link is wrong about what is new")
	}
	expect(t, p, policy.Hidden, policy.Held, "second conf/real/prod")
	if linked := Walk(root, p); len(linked) != 1 || linked[0].Name() != ".netrc" {
		t.Errorf("hard links: %v", linked)
	}
	expect(t, p, policy.Hidden, policy.Held, "absolute around")
	expect(t, p, policy.Shown, policy.Held, "via tools/new task")
	expect(t, p, policy.Shown, policy.Plain, "conf/real/other plain ordinary skipped")
}

func TestRepository(t *testing.T) {
	dir := gittest.Folder(t, `git init -q lib; (cd lib; commit a); git init -q; git submodule -q add ./lib sub; mkdir bin ci
		touch bin/clean bin/lint bin/other README; ln -s ../../bin/hook .git/hooks/pre-commit; ln -s ../bin/push ci/pre-push
		git -C sub config core.hooksPath checks; git -C lib config core.hooksPath .
		git config filter.x.clean 'python3 bin/clean %f'; git config diff.x.textconv ./later; git config alias.readme 'log README'
		git config alias.lint '!"$(git rev-parse --show-toplevel)"/bin/lint'
		git config include.path ../shared.conf; git config includeIf.onbranch:x.path ../own.conf
		printf '[core]\nhooksPath = ci\n[include]\npath = shared.conf\n' > shared.conf; printf '[github]\ntoken = S\n' > own.conf`)
	root, p := gittest.Open(t, dir)
	if !Repository(root, p, ".git") || Repository(root, p, ".git") {
		t.Error("Repository is wrong about what is new")
	}
	expect(t, p, policy.Shown, policy.Held, "bin/hook bin/push bin/clean bin/lint later shared.conf ci/pre-commit")
	expect(t, p, policy.Hidden, policy.Held, "own.conf")
	Walk(root, p)
	expect(t, p, policy.Shown, policy.Held, "sub/checks/pre-commit lib/pre-commit")
	expect(t, p, policy.Shown, policy.Plain, "bin/other README python3 checks/pre-commit lib/a")
}
