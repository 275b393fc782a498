package sudo

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/accounts"
	"github.com/sable/sable/internal/protocol"
)

// keptVariables pass without -E: those that sudo keeps anywhere, and those that fit programs to the sandbox's network and size.
// So does any other that names a file of Sable's.
const keptVariables = `TERM COLORTERM LS_COLORS LANG LANGUAGE LC_* TZ DISPLAY XAUTHORITY HOSTNAME DEBIAN_FRONTEND SABLE_*
	*_PROXY *_proxy SSL_CERT_* *_CA_BUNDLE *_CA_CERTS GIT_SSL_CAINFO npm_config_cafile JAVA_TOOL_OPTIONS GIT_CONFIG_*
	PIP_* NPM_CONFIG_UPDATE_NOTIFIER PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE MPLBACKEND *_NUM_THREADS *_MAX_THREADS *_CPU_COUNT`

func (o *options) request(files accounts.Files, environ []string) (*request, error) {
	caller := strconv.Itoa(os.Getuid())
	user := strings.TrimPrefix(o.user, "#")
	if user == "" && o.group != "" {
		user = caller
	}
	account, err := files.LookUp(cmp.Or(user, "root"))
	if err != nil {
		return nil, err
	}
	if o.group != "" {
		with, err := files.LookUp(user + ":" + strings.TrimPrefix(o.group, "#"))
		if err != nil {
			return nil, err
		}
		account.GID, account.Groups = with.GID, append(account.Groups, account.GID)
	}
	shell := "/bin/sh"
	if fields := files.Find(accounts.Passwd, account.Name); len(fields) > 6 && unix.Access(fields[6], unix.F_OK) == nil {
		shell = fields[6]
	}

	given := variables(environ)
	env := o.environment(given, account, shell)
	env["SUDO_UID"], env["SUDO_GID"], env["SUDO_USER"] = caller, strconv.Itoa(os.Getgid()), "#"+caller
	if fields := files.Find(accounts.Passwd, caller); fields != nil {
		env["SUDO_USER"] = fields[0]
	}
	maps.Copy(env, variables(o.variables))

	r := &request{UID: uint32(account.UID), Groups: accounts.AllGroups(account), Dir: protocol.Text(o.dir), Detached: o.background}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		r.Env = append(r.Env, protocol.Text(name+"="+env[name]))
	}
	r.Umask = unix.Umask(0o022) | 0o022 // as sudo does, lest root's files be open to all
	argv := o.command
	if o.shell {
		argv = shellCommand(cmp.Or(given["SHELL"], shell), argv)
	} else if o.login {
		argv = shellCommand(shell, argv)
	}
	r.Program, r.Argv = protocol.Text(argv[0]), protocol.Texts(argv)
	if o.login {
		r.Argv[0] = protocol.Text("-" + path.Base(shell))
		r.Dir, r.AnyDir = cmp.Or(r.Dir, account.Home), r.Dir == ""
	}
	return r, nil
}

func variables(list []string) map[string]string {
	env := map[string]string{}
	for _, variable := range list {
		if name, value, ok := strings.Cut(variable, "="); ok {
			env[name] = value
		}
	}
	return env
}

// environment returns what the command gets of the caller's variables, and those that name its user.
func (o *options) environment(given map[string]string, account *protocol.Account, shell string) map[string]string {
	all := slices.Contains(o.preserve, everyVariable)
	env := map[string]string{"SHELL": shell}
	maps.Copy(env, account.Env())
	for name, value := range given {
		if all && name != "NPM_CONFIG_PREFIX" || slices.Contains(o.preserve, name) || isKept(name, value) {
			env[name] = value
		}
	}
	if o.setHome || o.login {
		env["HOME"] = string(account.Home)
	}
	env["USER"] = cmp.Or(account.Name, "#"+strconv.Itoa(account.UID))
	env["LOGNAME"] = env["USER"]
	if !slices.Contains(o.preserve, "PATH") {
		env["PATH"] = searchPath(given["PATH"])
	}
	return env
}

func isKept(name, value string) bool {
	return strings.Contains(value, protocol.Runtime+"/") && name != "BASH_ENV" && name != "_" ||
		slices.ContainsFunc(strings.Fields(keptVariables), func(pattern string) bool {
			matches, _ := path.Match(pattern, name) // each is well formed
			return matches
		})
}

// searchPath has the system's folders first, as sudo's secure_path does. The caller's follow, since many an image has its tools elsewhere.
func searchPath(callers string) string {
	folders := strings.Split(protocol.UsualPath, ":")
	for folder := range strings.SplitSeq(callers, ":") {
		if path.IsAbs(folder) && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return strings.Join(folders, ":")
}

// shellCommand has a shell run the words. As with any sudo, it expands nothing in them but variables.
func shellCommand(shell string, words []string) []string {
	if len(words) == 0 {
		return []string{shell}
	}
	var line []byte
	for _, word := range words {
		if word == "" {
			line = append(line, "''"...)
		}
		for _, b := range []byte(word) {
			switch {
			case b == '\n':
				line = append(line, "'\n'"...)
			case b >= 0x80, b >= '0' && b <= '9', b|0x20 >= 'a' && b|0x20 <= 'z', b == '_', b == '-', b == '$':
				line = append(line, b)
			default:
				line = append(line, '\\', b)
			}
		}
		line = append(line, ' ')
	}
	return []string{shell, "-c", string(line[:len(line)-1])}
}
