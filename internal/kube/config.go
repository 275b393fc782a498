package kube

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sable/sable/internal/fault"
)

// accountDir is where a pod finds its service account.
var accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// entry is a cluster, a user or a context of a kubeconfig.
type entry struct {
	Name    string
	Cluster clusterEntry
	User    userEntry
	Context struct{ Cluster, User, Namespace string }

	dir string // of its file, where its relative paths start
}

type clusterEntry struct {
	Server     string
	ServerName string `yaml:"tls-server-name"`
	Insecure   bool   `yaml:"insecure-skip-tls-verify"`
	CAFile     string `yaml:"certificate-authority"`
	CAData     string `yaml:"certificate-authority-data"`
	Proxy      string `yaml:"proxy-url"`
	Extensions []struct {
		Name      string
		Extension any
	}
}

type userEntry struct {
	CertFile     string `yaml:"client-certificate"`
	CertData     string `yaml:"client-certificate-data"`
	KeyFile      string `yaml:"client-key"`
	KeyData      string `yaml:"client-key-data"`
	Token        string
	TokenFile    string `yaml:"tokenFile"`
	Username     string
	Password     string
	As           string
	AsUID        string              `yaml:"as-uid"`
	AsGroups     []string            `yaml:"as-groups"`
	AsExtra      map[string][]string `yaml:"as-user-extra"`
	Exec         *plugin
	AuthProvider *struct{ Name string } `yaml:"auth-provider"`
}

// kubeconfig is several files as one. The first to name a thing has it.
type kubeconfig struct {
	files, missing            []string
	current                   string
	clusters, users, contexts map[string]entry
}

// Connect finds a cluster as kubectl does: in the named file, else in those of
// KUBECONFIG or in ~/.kube/config, else by the service account of this pod.
// context may be empty. Nothing is sent yet.
func Connect(file, context string) (*Client, error) {
	files := slices.DeleteFunc(filepath.SplitList(os.Getenv("KUBECONFIG")), func(name string) bool { return name == "" })
	named := file != "" || len(files) > 0
	if file != "" {
		files = []string{file}
	} else if home, err := os.UserHomeDir(); err == nil && !named {
		files = []string{filepath.Join(home, ".kube", "config")}
	}
	k := kubeconfig{clusters: map[string]entry{}, users: map[string]entry{}, contexts: map[string]entry{}}
	for _, name := range files {
		if err := k.read(name); err != nil {
			return nil, fault.Unavailablef("cannot read the kubeconfig %s: %w; check it with `kubectl config view`", name, err)
		}
	}
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	switch {
	case len(k.files) > 0:
		c, err := k.client(context)
		if err != nil {
			return nil, fault.Unavailablef("the kubeconfig %s cannot be used: %w", strings.Join(k.files, ", "), err)
		}
		return c, nil
	case named:
		return nil, fault.Unavailablef("the kubeconfig %s does not exist; correct KUBECONFIG, or the template's kubeconfig", strings.Join(files, ", "))
	case host == "" || port == "" || context != "":
		return nil, fault.Unavailablef("no cluster is configured; set KUBECONFIG, or write ~/.kube/config")
	}
	c, err := newClient(entry{Cluster: clusterEntry{Server: "https://" + net.JoinHostPort(host, port), CAFile: "ca.crt"}, dir: accountDir},
		entry{User: userEntry{TokenFile: "token"}, dir: accountDir})
	if err != nil {
		return nil, fault.Unavailablef("this pod has no service account to reach its cluster with (%w); set automountServiceAccountToken, or KUBECONFIG", err)
	}
	namespace, _ := os.ReadFile(filepath.Join(accountDir, "namespace"))
	c.Namespace = cmp.Or(strings.TrimSpace(string(namespace)), c.Namespace)
	return c, nil
}

func (k *kubeconfig) read(name string) error {
	name, err := filepath.Abs(name)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		k.missing = append(k.missing, name)
		return nil
	} else if err != nil {
		return err
	}
	var file struct {
		Current                   string `yaml:"current-context"`
		Clusters, Users, Contexts []entry
	}
	if err := yaml.Unmarshal(data, &file); err != nil {
		if _, quotes := errors.AsType[*yaml.TypeError](err); quotes { // which may be of a secret
			return errors.New("a value has the wrong type")
		}
		return err
	}
	k.files, k.current = append(k.files, name), cmp.Or(k.current, file.Current)
	add := func(known map[string]entry, entries []entry) {
		for _, e := range entries {
			if _, taken := known[e.Name]; !taken {
				e.dir = filepath.Dir(name)
				known[e.Name] = e
			}
		}
	}
	add(k.clusters, file.Clusters)
	add(k.users, file.Users)
	add(k.contexts, file.Contexts)
	return nil
}

func (k *kubeconfig) client(name string) (*Client, error) {
	name = cmp.Or(name, k.current)
	context, ok := k.contexts[name]
	if !ok {
		return nil, fmt.Errorf("it has no context %q; choose one of [%s] with `kubectl config use-context`, or as the template's context",
			name, strings.Join(slices.Sorted(maps.Keys(k.contexts)), ", "))
	}
	cluster, ok := k.clusters[context.Context.Cluster]
	user, known := k.users[context.Context.User]
	if !ok || !known && context.Context.User != "" {
		return nil, fmt.Errorf("the context %q names a cluster or a user that is not there; correct it with `kubectl config set-context`", name)
	}
	c, err := newClient(cluster, user)
	if err != nil {
		return nil, fmt.Errorf("%w; correct the context %q", err, name)
	}
	c.Trusted = append(c.Trusted, k.missing...)
	c.Files, c.Namespace = append(c.Files, k.files...), cmp.Or(context.Context.Namespace, c.Namespace)
	return c, nil
}

func (e *entry) path(file string) string {
	if file == "" || filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(e.dir, file)
}

// content returns what is given in base64 or as a file, or nil.
func (e *entry) content(data, file string) ([]byte, error) {
	switch {
	case data != "":
		return base64.StdEncoding.DecodeString(data)
	case file != "":
		return os.ReadFile(e.path(file))
	}
	return nil, nil
}

func (e *entry) trust() (config *tls.Config, ca []byte, err error) {
	config = &tls.Config{ServerName: e.Cluster.ServerName, InsecureSkipVerify: e.Cluster.Insecure}
	if ca, err = e.content(e.Cluster.CAData, e.Cluster.CAFile); err != nil || ca == nil {
		return config, nil, err
	}
	if e.Cluster.Insecure {
		return nil, nil, errors.New("it has both a certificate authority and insecure-skip-tls-verify")
	}
	if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(ca) {
		return nil, nil, errors.New("its certificate authority is not PEM")
	}
	return config, ca, nil
}

// pluginConfig is what a cluster has for its users' plugins, or nil.
func (e *entry) pluginConfig() any {
	for _, x := range e.Cluster.Extensions {
		if x.Name == "client.authentication.k8s.io/exec" {
			return x.Extension
		}
	}
	return nil
}

func (e *entry) server() (*url.URL, error) {
	text := e.Cluster.Server
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("its server is not an https URL")
	}
	return u, nil
}
