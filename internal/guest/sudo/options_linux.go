package sudo

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// everyVariable is the value of --preserve-env when it has none.
const everyVariable = "="

// options are what sudo was asked for.
type options struct {
	user, group, dir      string
	preserve              []string
	setHome, login, shell bool
	background            bool
	list, help, version   bool
	validate, forget      bool
	variables, command    []string

	flags *pflag.FlagSet
}

func parse(args []string) (*options, error) {
	o := &options{flags: pflag.NewFlagSet(Name, pflag.ContinueOnError)}
	f := o.flags
	f.SetInterspersed(false)
	f.StringVarP(&o.user, "user", "u", "", "run the command as this `user`, by name or #number")
	f.StringVarP(&o.group, "group", "g", "", "run it with this `group`")
	f.StringVarP(&o.dir, "chdir", "D", "", "run it in this `folder`")
	f.StringSliceVarP(&o.preserve, "preserve-env", "E", nil, "keep every variable, or with --preserve-env=A,B those `names`")
	f.Lookup("preserve-env").NoOptDefVal = everyVariable
	f.BoolVarP(&o.setHome, "set-home", "H", false, "set HOME to the user's, even with -E")
	f.BoolVarP(&o.login, "login", "i", false, "run the user's login shell, or the command in that")
	f.BoolVarP(&o.shell, "shell", "s", false, "run $SHELL, or the command in that")
	f.BoolVarP(&o.background, "background", "b", false, "do not wait for the command")
	f.BoolVarP(&o.list, "list", "l", false, "say what is allowed, or where a command is")
	f.BoolVarP(&o.help, "help", "h", false, "show this text")
	f.BoolVarP(&o.version, "version", "V", false, "show the version")

	const idle = "does nothing, since no password is asked for"
	f.BoolVarP(&o.validate, "validate", "v", false, idle)
	f.BoolVarP(&o.forget, "reset-timestamp", "k", false, idle)
	f.BoolVarP(&o.forget, "remove-timestamp", "K", false, idle)
	f.BoolP("non-interactive", "n", false, idle)
	f.BoolP("no-update", "N", false, idle)
	f.BoolP("stdin", "S", false, idle)
	f.BoolP("askpass", "A", false, idle)
	f.BoolP("bell", "B", false, idle)
	f.StringP("prompt", "p", "", idle)

	// Options and variables come in any order, until -- or the command.
	for {
		if err := f.Parse(args); err != nil {
			return nil, fmt.Errorf("%w; a sandbox's sudo has the options that `sudo --help` lists", err)
		}
		if args = f.Args(); len(args) == 0 || !isVariable(args[0]) {
			break
		}
		for ; len(args) > 0 && isVariable(args[0]); args = args[1:] {
			o.variables = append(o.variables, args[0])
		}
		if len(args) == 0 || f.ArgsLenAtDash() == 0 {
			break
		}
	}
	o.command = args
	if o.login && o.shell {
		return nil, errors.New("-i and -s exclude each other; give one")
	}
	return o, nil
}

func isVariable(word string) bool {
	name, _, found := strings.Cut(word, "=")
	return found && name != "" && !strings.Contains(name, "/") && name[0] != '-'
}

func (o *options) usage() string {
	return "usage: sudo [OPTION...] [VAR=value...] [--] COMMAND [ARG...]\n\n" + o.flags.FlagUsages()
}
