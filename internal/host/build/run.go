package build

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sable/sable/internal/base/termsafe"
)

// Run is a command, which runs as the stage's user, in its working directory, with its variables.
type Run struct {
	// Argv is the program and its arguments. If it is empty, the stage's shell is given Line.
	Argv []string
	Line string
	// User, if not empty, runs this command alone.
	User string
	// Env holds more variables, as NAME=VALUE. So does Proxy, but a change to those does not run the step again.
	Env, Proxy []string
	Mounts     []Mount
	// Offline takes the network away.
	Offline bool
}

func (j *job) run(ctx context.Context, r *Run) (result Cached, err error) {
	command := Command{Argv: r.Argv, Env: slices.Concat(j.Config.Env, r.Env), Over: r.Proxy}
	if len(r.Argv) == 0 {
		command.Argv = j.Config.InShell(r.Line)
	}
	root := Root{Image: j.base, User: cmp.Or(r.User, j.Config.User, "0"), Dir: j.absolute("."), Offline: r.Offline}
	laid, described, err := j.gatherMounts(ctx, r.Mounts)
	if err != nil {
		return result, err
	}
	// A command may succeed though it was kept from a host, as `apt-get update` does. Its result then holds only under the same rules.
	key := func(oneID, denied bool) string {
		rules := ""
		if denied && !r.Offline {
			rules = "rules " + j.b.Network
		}
		return j.b.key("run", j.stack(), command.Argv, append([]string{}, command.Env...), root.User, root.Dir, r.Offline, described, oneID, rules, j.b.Secrets)
	}
	recall := func(oneID bool) (Cached, bool) { return j.recall(key(oneID, false), key(oneID, true)) }
	for _, oneID := range slices.Compact([]bool{false, j.b.oneID}) {
		if cached, ok := recall(oneID); ok {
			return cached, nil
		}
	}

	release, err := j.lockMounts(ctx, laid)
	if err != nil {
		return result, err
	}
	defer release()
	if root.Layers, err = j.layMounts(ctx, laid); err != nil {
		return result, err
	}
	sandbox, err := j.b.Start(ctx, root)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, sandbox.Close()) }()
	if result.OneID = sandbox.OneID(); result.OneID { // which only a sandbox can tell
		j.b.oneID = true
		if cached, ok := recall(true); ok {
			return cached, nil
		}
	}
	if result.Denial, err = j.execute(ctx, sandbox, command); err != nil {
		return result, err
	}
	changes, err := j.b.commit(ctx, sandbox)
	if err != nil {
		return result, err
	}
	if result.Layers, err = j.keepChanges(ctx, changes, root, laid, result.OneID); err != nil {
		return result, err
	}
	return j.remember(result, key(result.OneID, result.Denial != ""))
}

// execute runs the command, and shows its output.
func (j *job) execute(ctx context.Context, sandbox Sandbox, command Command) (denial string, err error) {
	j.announce("")
	shown := termsafe.NewTerminal(j.log)
	denial, err = sandbox.Run(ctx, command, io.MultiWriter(&j.tail, shown))
	_ = shown.Finish() // a log that fails has failed the command
	if !j.tail.endsLine() {
		_, _ = io.WriteString(j.log, "\n")
	}
	if err == nil {
		j.tail = tail{} // it explains no later failure
	}
	return denial, err
}
