package kubernetes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sable/sable/internal/base/errdefs"
)

// kubeconfig says how to reach a cluster, and which files that came from.
type kubeconfig struct {
	rest           *rest.Config
	server         string // its URL, without any password
	namespace      string
	files, missing []string // missing would be read too, if they existed
}

// loadKubeconfig finds a cluster as kubectl does: in the file of the options, else in
// those of KUBECONFIG or in ~/.kube/config, else by the service account of this pod.
func loadKubeconfig(o *Options) (*kubeconfig, error) {
	k := &kubeconfig{}
	paths, named := kubeconfigPaths(o.Kubeconfig)
	for _, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, errdefs.Unavailablef("cannot find the kubeconfig: %w; give its whole path", err)
		}
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			k.missing = append(k.missing, path)
		} else {
			k.files = append(k.files, path)
		}
	}
	if named && len(k.files) == 0 { // a mistyped name must not lead to this pod's own cluster
		return nil, errdefs.Unavailablef("the kubeconfig %s does not exist; correct KUBECONFIG, or the template's kubeconfig", strings.Join(paths, ", "))
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.Context, Context: clientcmdapi.Context{Namespace: o.Namespace}}
	source := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{Precedence: k.files}, overrides)
	merged, err := source.RawConfig()
	if err != nil { // the parser's message may quote a token
		return nil, errdefs.Unavailablef("cannot read the kubeconfig %s: this user may not, or it is not YAML, or has a value of the wrong type, or a name twice; "+
			"check it with `kubectl config view`", strings.Join(k.files, ", "))
	}
	for _, user := range merged.AuthInfos {
		if user.Exec != nil { // standard input belongs to the sandbox's code
			user.Exec.InteractiveMode = clientcmdapi.NeverExecInteractiveMode
		}
	}
	if len(k.files) > 0 { // nor must a file that names no cluster
		source = clientcmd.NewDefaultClientConfig(merged, overrides)
	}
	if k.rest, err = source.ClientConfig(); err != nil {
		return nil, k.unusable(withoutProxyURLs(err, &merged))
	}
	if k.namespace, _, err = source.Namespace(); err != nil {
		return nil, k.unusable(err)
	}
	server, _, err := rest.DefaultServerUrlFor(k.rest)
	if err != nil { // which would quote any password
		return nil, k.unusable(errors.New("its server is not a URL"))
	}
	server.User = nil
	k.server = strings.TrimSuffix(server.String(), "/")
	k.rest.Host = k.server
	return k, nil
}

// kubeconfigPaths also reports whether the user named them. Unlike client-go's
// default, it never takes .kube/config from the working folder when HOME is unset.
func kubeconfigPaths(file string) (paths []string, named bool) {
	if file != "" {
		return []string{file}, true
	}
	paths = slices.DeleteFunc(filepath.SplitList(os.Getenv("KUBECONFIG")), func(path string) bool { return path == "" })
	if home, err := os.UserHomeDir(); err == nil && len(paths) == 0 {
		return []string{filepath.Join(home, ".kube", "config")}, false
	}
	return paths, len(paths) > 0
}

// withoutProxyURLs takes them out of a message, since one may hold a password.
func withoutProxyURLs(err error, config *clientcmdapi.Config) error {
	for _, cluster := range config.Clusters {
		if strings.Contains(cluster.ProxyURL, "@") {
			err = errors.New(strings.ReplaceAll(err.Error(), cluster.ProxyURL, "..."))
		}
	}
	return err
}

func (k *kubeconfig) unusable(err error) error {
	files := strings.Join(k.files, ", ")
	switch {
	case files == "":
		return errdefs.Unavailablef("no cluster is configured; set KUBECONFIG, write ~/.kube/config, or in a pod set automountServiceAccountToken")
	case clientcmd.IsEmptyConfig(err):
		return errdefs.Unavailablef("the kubeconfig %s has no current context that names a cluster; choose one with `kubectl config use-context`, or as the template's context", files)
	}
	return errdefs.Unavailablef("the kubeconfig %s cannot be used: %w; correct it, or the template's context", files, err)
}
