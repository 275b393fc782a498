package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/inert"
)

// plugin is a program that prints credentials, as the clouds' clusters use.
type plugin struct {
	APIVersion  string `yaml:"apiVersion"`
	Command     string
	Args        []string
	Env         []struct{ Name, Value string }
	InstallHint string `yaml:"installHint"`
	ClusterInfo bool   `yaml:"provideClusterInfo"`
}

// login is who the client is.
type login struct {
	entry
	cluster map[string]any  // as a plugin is told of it
	model   *http.Transport // of each credentials' own

	turn    chan struct{} // a lock that a request can give up waiting for
	current *credentials
}

// credentials are what one fetch gave.
type credentials struct {
	token   string
	cert    string
	expires time.Time
	refused atomic.Bool
	// transport changes with cert, since a connection keeps the one that it began with.
	transport *http.Transport
}

// credentials fetches them if there are none that will do.
func (l *login) credentials(ctx context.Context) (*credentials, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l.current == nil || l.current.refused.Load() || time.Now().After(l.current.expires) {
		fresh, err := l.fetch(ctx)
		if err != nil {
			return nil, err
		}
		l.current = fresh
	}
	return l.current, nil
}

func (l *login) sign(r *http.Request, with *credentials) {
	u := &l.User
	if with.token != "" {
		r.Header.Set("Authorization", "Bearer "+with.token)
	} else if u.Username != "" {
		r.SetBasicAuth(u.Username, u.Password)
	}
	for name, value := range map[string]string{"Impersonate-User": u.As, "Impersonate-Uid": u.AsUID} {
		if value != "" {
			r.Header.Set(name, value)
		}
	}
	r.Header["Impersonate-Group"] = u.AsGroups
	for name, values := range u.AsExtra {
		r.Header["Impersonate-Extra-"+url.QueryEscape(name)] = values
	}
}

func (l *login) fetch(ctx context.Context) (*credentials, error) {
	u := &l.User
	token, expires := []byte(u.Token), time.Now().Add(time.Minute) // files are rotated
	cert, certErr := l.content(u.CertData, u.CertFile)
	key, keyErr := l.content(u.KeyData, u.KeyFile)
	err := cmp.Or(certErr, keyErr)
	switch {
	case err != nil:
	case u.AuthProvider != nil:
		err = fmt.Errorf("the auth-provider %s is not supported; use an exec plugin, such as kubelogin", u.AuthProvider.Name)
	case u.TokenFile != "":
		token, err = l.content("", u.TokenFile)
	case u.Exec != nil && u.Token+u.Username == "" && cert == nil:
		var got pluginStatus
		got, err = l.runPlugin(ctx)
		token, cert, key = []byte(got.Token), []byte(got.ClientCertificateData), []byte(got.ClientKeyData)
		expires = cmp.Or(got.ExpirationTimestamp, time.Now().AddDate(1, 0, 0)).Add(-10 * time.Second)
	}
	var pair tls.Certificate
	if err == nil && len(cert) > 0 {
		pair, err = tls.X509KeyPair(cert, key)
	}
	if err != nil {
		return nil, err
	}
	fresh := &credentials{token: string(bytes.TrimSpace(token)), cert: string(cert), expires: expires}
	if l.current != nil && l.current.cert == fresh.cert {
		fresh.transport = l.current.transport
	} else { // the old one's streams go on, and its connections then idle out
		fresh.transport = l.model.Clone()
		fresh.transport.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return fresh, nil
}

type pluginStatus struct {
	Token, ClientCertificateData, ClientKeyData string
	ExpirationTimestamp                         time.Time
}

// pluginPath takes a relative path to be beside the kubeconfig, and leaves a bare name for the PATH.
func (l *login) pluginPath() string {
	if command := l.User.Exec.Command; filepath.Base(command) == command {
		return command
	}
	return l.path(l.User.Exec.Command)
}

// pluginFiles returns the plugin, and those of its arguments that are files, such as an interpreter's script.
func (l *login) pluginFiles() (files []string) {
	if l.User.Exec == nil {
		return nil
	}
	program, _ := exec.LookPath(l.pluginPath()) // one that is missing fails when it is run
	for _, name := range append([]string{program}, l.User.Exec.Args...) {
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			file, _ := filepath.Abs(name)
			files = append(files, file)
		}
	}
	return files
}

// runPlugin gives the plugin no input, which is the code's.
func (l *login) runPlugin(ctx context.Context) (pluginStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, patience) // one may wait for a person to sign in
	defer cancel()
	p := l.User.Exec
	spec := map[string]any{"interactive": false}
	if p.ClusterInfo {
		spec["cluster"] = l.cluster
	}
	info, err := json.Marshal(map[string]any{"apiVersion": p.APIVersion, "kind": "ExecCredential", "spec": spec})
	if err != nil {
		return pluginStatus{}, fmt.Errorf("the cluster's extension for the plugin %s is not JSON: %w", p.Command, err)
	}
	cmd := exec.CommandContext(ctx, l.pluginPath(), p.Args...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "KUBERNETES_EXEC_INFO="+string(info)), time.Second
	for _, variable := range p.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	var answer struct{ Status pluginStatus }
	out, err := cmd.Output()
	if errors.Is(ctx.Err(), context.Canceled) {
		return answer.Status, ctx.Err()
	} else if exit, ran := errors.AsType[*exec.ExitError](err); ran {
		return answer.Status, fmt.Errorf("the plugin %s failed: %s", p.Command, cmp.Or(inert.LastLine(string(exit.Stderr), 300), exit.Error()))
	} else if err != nil {
		return answer.Status, fmt.Errorf("%w %s", err, strings.Join(strings.Fields(p.InstallHint), " "))
	}
	if json.Unmarshal(out, &answer) != nil || answer.Status.Token+answer.Status.ClientCertificateData == "" {
		return answer.Status, fmt.Errorf("the plugin %s printed no ExecCredential", p.Command)
	}
	return answer.Status, nil
}
