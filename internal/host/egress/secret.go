package egress

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/sable/sable/internal/base/errdefs"
)

// secret is a value that the code may send to one host without seeing it.
type secret struct {
	name               string
	to                 target // port 0 is every allowed port
	header             string // besides Authorization; may be empty
	placeholder, value string
	needles            func() []needle // the value's encodings, made on first use
	basicNeedles       func() []needle // the encodings of its base64
}

func parseSecrets(specs []string, p policy, getenv func(string) string) ([]secret, error) {
	var secrets []secret
	for _, spec := range specs {
		s, err := parseSecret(spec)
		if err != nil {
			// spec is not shown: a likely mistake is to put the value in it.
			return nil, errdefs.Invalidf("a secret is malformed: %w; write it like API_KEY@api.example.com "+
				"or API_KEY@api.example.com,header=X-Api-Key, with the value in Sable's own environment", err)
		}
		s.value = getenv(s.name)
		if s.value == "" {
			if s.name != strings.ToUpper(s.name) { // The shell may have expanded $NAME@HOST.
				return nil, errdefs.Invalidf("the secret for %s has no value; give the name of a variable in Sable's own environment, with no $ before it", s.to.host)
			}
			return nil, errdefs.Invalidf("secret %s has no value; set $%[1]s in Sable's own environment", s.name)
		}
		if !p.reaches(s.to) {
			return nil, errdefs.Invalidf("secret %s is for %s, which is not allowed; allow that host too",
				s.name, strings.TrimSuffix(s.to.String(), ":0"))
		}
		if strings.ContainsFunc(s.value, unicode.IsControl) {
			return nil, errdefs.Invalidf("$%s has a line break or another control character, which a header cannot carry; remove it", s.name)
		}
		s.needles = sync.OnceValue(func() []needle { return needlesFor(s.value) })
		s.basicNeedles = sync.OnceValue(func() []needle { return needlesForBase64(s.value) })
		s.placeholder = "sable-secret-" + rand.Text()
		if i := slices.IndexFunc(secrets, func(other secret) bool { return other.name == s.name }); i >= 0 {
			s.placeholder = secrets[i].placeholder
		}
		secrets = append(secrets, s)
	}
	return secrets, nil
}

// reaches reports whether p allows a secret's host.
func (p policy) reaches(to target) bool {
	return p.allows(to) || to.port == 0 && len(p.ports(to.host)) > 0
}

func parseSecret(spec string) (secret, error) {
	name, rest, found := strings.Cut(spec, "@")
	if !found || !consistsOf(name, func(c byte) bool { return isAlnum(c) || c == '_' }) || name[0] <= '9' {
		return secret{}, errors.New("it starts with a variable's name and @")
	}
	where, option, hasOption := strings.Cut(rest, ",")
	if strings.Contains(where, "*") {
		return secret{}, errors.New("its host cannot be a wildcard")
	}
	to, err := parseTarget(where, 0)
	if err != nil {
		return secret{}, err
	}
	s := secret{name: name, to: to}
	if hasOption {
		header, ok := strings.CutPrefix(option, "header=")
		if !ok || !consistsOf(header, isToken) {
			return secret{}, errors.New("its only option is header=NAME")
		}
		s.header = http.CanonicalHeaderKey(header)
		if s.header == "Host" || s.header == "Content-Length" || slices.Contains(hopHeaders, s.header) {
			return secret{}, errors.New("the " + s.header + " header cannot carry it")
		}
	}
	return s, nil
}

func consistsOf(s string, ok func(byte) bool) bool {
	return s != "" && !slices.ContainsFunc([]byte(s), func(c byte) bool { return !ok(c) })
}

func (g *Gateway) secretsFor(t target) []secret {
	var found []secret
	for _, s := range g.secrets {
		if s.to.host == t.host && (s.to.port == 0 || s.to.port == t.port) {
			found = append(found, s)
		}
	}
	return found
}

// maxBasic bounds the Basic credentials that are masked with their user name. The code
// writes that name, and must not decide what the search costs. The secret is masked in longer ones too.
const maxBasic = 256

// swapSecrets puts the values into req, which must be bound for the secrets'
// host over verified TLS. It returns what to mask in the reply, even if req
// used no secret: the server may repeat one that it was sent before.
func swapSecrets(req *http.Request, secrets []secret, cfg *Config) *masks {
	var needles []needle
	shortest := max(minMasked, cfg.MinMasked)
	withheld := req.Method == http.MethodTrace || // Its purpose is to echo the request.
		cfg.FetchOnly && req.Method != http.MethodGet && req.Method != http.MethodHead
	for _, s := range secrets {
		if len(s.value) >= shortest {
			needles = append(needles, s.needles()...)
		}
		// So that the reply can be searched:
		req.Header.Set("Accept-Encoding", "identity")
		req.Header.Del(socketExtensions)
		if withheld {
			continue
		}
		basic := ""
		for _, name := range slices.Compact([]string{"Authorization", s.header}) {
			for i, value := range req.Header[name] {
				if token, ok := swapBasic(value, s); ok {
					req.Header[name][i], basic = "Basic "+token, strings.TrimRight(token, "=")
				} else {
					req.Header[name][i] = strings.ReplaceAll(value, s.placeholder, s.value)
				}
			}
		}
		if basic != "" && len(s.value) >= shortest {
			needles = append(needles, s.basicNeedles()...)
		}
		if shortest <= len(basic) && len(basic) <= maxBasic {
			needles = append(needles, literal(basic, false))
		}
	}
	return newMasks(needles)
}

// swapBasic swaps inside the base64 of Basic credentials, as git and pip send.
func swapBasic(value string, s secret) (token string, ok bool) {
	scheme, token, _ := strings.Cut(value, " ")
	plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(token))
	if err != nil || !strings.EqualFold(scheme, "Basic") || !strings.Contains(string(plain), s.placeholder) {
		return "", false
	}
	return base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(plain), s.placeholder, s.value))), true
}
