//go:build unix

package conformance

import (
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable"
)

// sudoer returns a sandbox whose calls are the usual user's.
func (c *check) sudoer(limits sable.Limits) *testSandbox {
	c.Helper()
	return c.open(sable.Spec{WritableRoot: true, Limits: limits})
}

// awaitNone waits until no process has the word as an argument.
func (b *testSandbox) awaitNone(word string) {
	b.c.Helper()
	b.c.eventually("no process has the argument "+word, func() bool {
		return b.as("root", `grep -lszx `+word[:1]+`'\(\)'`+word[1:]+` /proc/[0-9]*/cmdline; true`).Stdout == ""
	})
}

// callsSudo opens as many connections to the guest as it may, each of which asks for a monitor and gives it nothing to run.
const callsSudo = `
import os, socket, struct
address, kept = '\0' + open('/sable/sudo.address').read()[1:], []
me = [(socket.SOL_SOCKET, socket.SCM_CREDENTIALS, struct.pack('3i', os.getpid(), os.getuid(), os.getgid()))]
for _ in range(60):
    kept.append(socket.socket(socket.AF_UNIX))
    kept[-1].connect(address)
    kept[-1].sendmsg([b'\0'], me)
refused = sum(b'too many processes' in each.recv(4096) for each in kept)
print(0 < refused < 60)
`

// sudoCases run only for a Target with Root.
var sudoCases = group{
	"commands": func(c *check) {
		b := c.sudoer(sable.Limits{})
		b.bash(`echo in | sudo tee /etc/made; sudo sh -c 'id -u; pwd; exit 7'; echo $?
			env -i /bin/bash -lc 'sudo -n sudo id -u'; sudo absent 2>&1; echo $?`).
			prints("in\n0\n/workspace\n7\n0\nsudo: absent: command not found\n1\n")
		if !b.weakened("users") {
			b.bash(`mkdir -m 700 closed; cd closed; sudo -u nobody id -u; sudo -u '#1234' -g '#77' id -g; touch /etc/made 2>/dev/null || echo refused`).
				prints("65534\n77\nrefused\n")
		}
		b.python("import subprocess; print(subprocess.run(['sudo', 'sh', '-c', 'kill -QUIT $$']).returncode)").prints("-3\n")
	},
	"options": func(c *check) {
		b := c.sudoer(sable.Limits{})
		b.bash(`export OWN=1 MORE=2 https_proxy=p SSL_CERT_FILE=c PATH=/opt/tools:/usr/local/bin:/usr/bin:/bin; show='echo $OWN,$MORE,$HOME,$USER'
			sudo sh -c "$show"',$https_proxy,$SSL_CERT_FILE,$PATH'
			sudo -E sh -c "$show"; sudo -EH MORE=3 -nS -p '' -- sh -c "$show"; sudo --preserve-env=MORE sh -c "$show"
			sudo -D /etc pwd; (umask 027; sudo sh -c umask); SHELL=/bin/sh sudo -s printf '%s|' '$USER' 'a *' ''; echo
			sudo -v && sudo -k && sudo -l | grep -c NOPASSWD; sudo -R / true 2>&1 | grep -c ' -R'
			mkfifo f; sudo -b sh -c 'read word < f; echo $word > f'; echo later > f; cat f`).
			prints(",,/root,root,p,c,/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/tools\n" +
				"1,2,/home/user,root\n1,3,/root,root\n,2,/root,root\n/etc\n0027\nroot|a *||\n1\n1\nlater\n")
		b.bash("sudo -iu user sh -c 'pwd; echo $USER'").prints("/home/user\nuser\n")
	},
	"signals": func(c *check) {
		b := c.sudoer(sable.Limits{})
		b.bash(`mkfifo f
			sudo sh -c 'trap "exit 9" TERM; echo > f; while :; do sleep 0.1; done' 2>/dev/null & read < f; kill $!; wait $!; echo $?
			sudo sh -c 'sleep 901 & echo > f; wait' & read < f; kill -KILL $!; wait $! 2>/dev/null; echo $?`).prints("9\n137\n")
		b.awaitNone("901")
	},
	"is_part_of_its_call": func(c *check) {
		b := c.sudoer(sable.Limits{})
		p := b.background(`echo > ticks; sudo -b setsid sh -c 'while :; do echo >> ticks; sleep 0.01; done' 902; echo ready; sleep 900`)
		c.eventually("the job writes", func() bool { return b.ticks() > 1 })
		c.must(b.Pause(c.Context()))
		before := b.ticks()
		time.Sleep(100 * time.Millisecond) // a job that still ran would write meanwhile
		c.equal("what the job wrote in the pause", b.ticks(), before)
		c.must(b.Resume(c.Context()))
		c.eventually("the job goes on", func() bool { return b.ticks() > before })
		c.must(p.Signal(c.Context(), "SIGKILL"))
		b.awaitNone("902")
	},
	"keeps_the_limits": func(c *check) {
		b := c.sudoer(sable.Limits{Pids: 40, OpenFiles: 300, Memory: 96 << 20})
		const state = `ulimit -Hn; ulimit -Hq; ulimit -Hm; grep -E '^(NoNewPrivs|Seccomp)' /proc/self/status; unshare -U true 2>/dev/null || echo refused`
		b.bash(`[ "$(bash -c "$1")" = "$(sudo bash -c "$1")" ] && sudo bash -c "$1" | sed -n '1p;$p'`, state).prints("300\nrefused\n")
		b.python(callsSudo).prints("True\n").hit(sable.LimitPids)
		b.awaitNone("--sable-monitor")
		b.exec("sudo", "python3", "-c", "import time; x = b'x' * (200 << 20); time.sleep(120)").hit(sable.LimitMemory)
	},
	"terminal": func(c *check) {
		b := c.sudoer(sable.Limits{})
		line := `sudo sh -c '[ -t 0 ] && stty size; read word; stty size; echo got $word'
			sudo sh -c 'trap "exit 5" INT; echo asleep; while :; do sleep 0.1; done'`
		p, err := b.Start(c.Context(), sable.Command{Argv: []string{"bash", "-c", line}, Terminal: &sable.TerminalSize{Rows: 30, Cols: 100}})
		c.must(err)
		b.await(p, "30 100\r\n")
		_, err = io.WriteString(p, "word\r")
		c.must(err)
		b.await(p, "got word\r\nasleep")
		_, err = p.Write([]byte{3}) // Ctrl-C
		c.must(err)
		c.equal("the exit code", b.outcome(p.Wait(c.Context())).ExitCode, 5)
	},
	"controlling_terminal": func(c *check) {
		b := c.sudoer(sable.Limits{})
		if b.onGVisor() {
			c.Skip("gVisor's terminals have too little job control")
		}
		command := sable.Command{Argv: []string{"bash", "--norc", "-i"}, Terminal: &sable.TerminalSize{Rows: 30, Cols: 100}}
		p, err := b.Start(c.Context(), command)
		c.must(err)
		say := func(keys, answer string) {
			c.Helper()
			_, err := io.WriteString(p, keys)
			c.must(err)
			b.await(p, answer)
		}
		say("echo piped | sudo sh -c 'read a; echo ask$a > /dev/tty; read b < /dev/tty; echo $a$b' | tr a-z A-Z\r", "askpiped")
		say("typed\r", "PIPEDTYPED")
		say("sudo sh -c 'until [ \"$(stty size)\" = \"40 120\" ]; do echo $((1+1))small; sleep 0.1; done; echo $((1+2))large; read line'\r", "2small")
		c.must(p.Resize(c.Context(), sable.TerminalSize{Rows: 40, Cols: 120}))
		b.await(p, "3large")
		say("\x1a", "Stopped") // Ctrl-Z
		say("fg; echo $((2+2))ended $?\rline\r", "4ended 0")

		command.Argv, command.Stdin = []string{"sudo", "sh", "-c", "wc -l; sleep 903 &"}, strings.NewReader("a\nb\n")
		c.contains("with the input typed ahead", b.outcome(b.Exec(c.Context(), command)).ok().Stdout, "2\r\n")
		c.eventually("its job lives on", func() bool { return b.bash(`grep -lszx '9\(\)03' /proc/[0-9]*/cmdline; true`).Stdout != "" })
	},
	"each_user_has_the_usual": func(c *check) {
		b := c.fresh().withUsers()
		b.as("user", `python3 -c 'import os; os.sched_setaffinity(0, os.sched_getaffinity(0))' 2>&1 | grep -c . ; echo old > mine`).
			prints(b.bash(`python3 -c 'import os; os.sched_setaffinity(0, os.sched_getaffinity(0))' 2>&1 | grep -c . ; true`).Stdout)
		c.must(b.WriteFile(c.Context(), "mine", []byte("new")))
		b.bash("stat -c %U mine; mkdir -p /root/.local/bin; cp /bin/false /root/.local/bin/id").prints("user\n")
		options := sable.Options{User: "user", Dir: "/root", Env: map[string]string{"PATH": "/root/.local/bin:/usr/bin:/bin"}}
		b.outcome(b.Exec(c.Context(), sable.Command{Argv: []string{"id", "-un"}, Options: options})).prints("user\n")
		b.bash("rm /root/.local/bin/id").ok()
		for _, user := range []string{"user", "nobody", "root"} {
			options := sable.Options{User: user}
			for _, line := range []string{"who=$(id -un)", "echo $who"} {
				r := b.outcome(b.RunCell(c.Context(), sable.Code{Source: line, Language: sable.Bash, Interpreter: "main", Options: options})).ok()
				c.equal("the lasting shell of "+user, r.Stdout, map[bool]string{true: user + "\n"}[line == "echo $who"])
			}
			if !b.onGVisor() {
				command := sable.Command{Argv: []string{"sh", "-c", "id -un > $(tty)"}, Terminal: &sable.TerminalSize{Rows: 9, Cols: 80}, Options: options}
				b.outcome(b.Exec(c.Context(), command)).prints(user + "\r\n")
			}
		}
	},
	"the_guests_settings_come_back": func(c *check) {
		b := c.fresh()
		if b.onGVisor() {
			c.Skip("gVisor kills nothing for memory")
		}
		r := b.bash(`guest=$(grep -lx sable-guest /proc/[0-9]*/comm | sort -V | tail -1); guest=${guest%/comm}; thread=$(ls $guest/task | sort -n | tail -1)
			before=$(cat $guest/oom_score_adj); echo 987 > /proc/$thread/oom_score_adj
			until [ $(cat $guest/oom_score_adj) = $before ]; do sleep 0.01; done; echo $before`).ok()
		_, err := strconv.Atoi(strings.TrimSpace(r.Stdout))
		c.must(err)
	},
}
