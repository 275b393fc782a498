package packages

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const defaultNPMRegistry = "https://registry.npmjs.org/"

func namesRegistry(key string) bool {
	return key == "registry" || strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry")
}

func (x *Index) readNPM() error {
	config, err := npmConfig()
	if err != nil {
		return err
	}
	config["registry"] = cmp.Or(config["registry"], defaultNPMRegistry)
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if namesRegistry(key) {
			if err := x.allowNPM(key, config); err != nil {
				return err
			}
		}
	}
	for _, key := range []string{"strict-ssl", "legacy-peer-deps", "offline"} {
		if value := config[key]; value != "" {
			x.settings[key] = value
		}
	}
	x.proxy = cmp.Or(config["https-proxy"], config["proxy"])
	if file := config["cafile"]; file != "" {
		return x.trustFile(file)
	} else if x.trust([]byte(config["ca"])) {
		return nil
	}
	extra, _ := os.ReadFile(os.Getenv("NODE_EXTRA_CA_CERTS")) // Node goes on without it too
	x.trust(extra)
	return x.trustFile(os.Getenv("SSL_CERT_FILE"))
}

// allowNPM adds a registry, with the logins that the user has on its host.
func (x *Index) allowNPM(key string, config map[string]string) error {
	u, err := x.allow(key, config[key])
	if err != nil {
		return err
	}
	logins := map[string]string{}
	if password, ok := u.User.Password(); ok {
		logins["//"+u.Host+"/:_auth"] = basic(u.User.Username(), password)
	}
	for name, value := range config {
		cut := strings.LastIndex(name, ":") + 1
		place := name[:cut]
		if at, err := url.Parse(strings.TrimSuffix(place, ":")); err != nil || at.Host != u.Host || value == "" {
			continue
		}
		switch name[cut:] {
		case "_authToken", "_auth":
			logins[name] = value
		case "_password":
			password, _ := base64.StdEncoding.DecodeString(value) // the registry will refuse a bad one
			logins[place+"_auth"] = basic(config[place+"username"], string(password))
		}
	}
	u.User = nil
	x.settings[key] = u.String()
	for name, value := range logins {
		if x.settings[name], err = x.secret(u, value); err != nil {
			return err
		}
	}
	return nil
}

func basic(user, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
}

// npmConfig returns the settings that npm would have outside any project.
func npmConfig() (map[string]string, error) {
	env := variables("npm_config_")
	user, err := readNPMRC(cmp.Or(env["userconfig"], "~/.npmrc"))
	if err != nil {
		return nil, err
	}
	files := []string{cmp.Or(env["globalconfig"], user["globalconfig"])}
	if files[0] == "" {
		files = []string{"/etc/npmrc"} // Debian's
		if node, err := exec.LookPath("node"); err == nil {
			node, _ = filepath.EvalSymlinks(node)
			files = append(files, filepath.Join(cmp.Or(env["prefix"], user["prefix"], filepath.Dir(filepath.Dir(node))), "etc", "npmrc"))
		}
	}
	config := map[string]string{}
	for _, file := range files {
		global, err := readNPMRC(file)
		if err != nil {
			return nil, err
		}
		override(config, global)
	}
	override(config, user)
	override(config, env)
	return config, nil
}

// override lays a stronger source over config. Its min-release-age replaces a weaker one's before.
func override(config, stronger map[string]string) {
	if stronger["min-release-age"] != "" {
		delete(config, "before")
	}
	maps.Copy(config, stronger)
}

var variable = pattern(`\$\{\w+\??\}`)

func readNPMRC(file string) (map[string]string, error) {
	text, err := readConfig(file)
	if err != nil {
		return nil, err
	}
	config := map[string]string{}
	expand := func(text string) string {
		text = strings.TrimSpace(text)
		if json.Unmarshal([]byte(text), &text) != nil {
			text, _, _ = strings.Cut(strings.ReplaceAll(text, " #", " ;"), " ;")
			text = strings.Trim(strings.TrimSpace(text), "'")
		}
		return variable().ReplaceAllStringFunc(text, func(name string) string { return os.Getenv(strings.Trim(name, "${?}")) })
	}
	for line := range strings.Lines(text) {
		key, value, ok := strings.Cut(line, "=")
		key = expand(key)
		if key == "" || key[0] == '#' || key[0] == ';' {
			continue
		}
		if !ok {
			value = "true"
		}
		if key, many := strings.CutSuffix(key, "[]"); many {
			config[key] += expand(value) + "\n"
		} else {
			config[key] = expand(value)
		}
	}
	return config, nil
}
