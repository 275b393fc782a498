//go:build linux

package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sable/sable"
)

// apiServer keeps one pod, as the real one would. The pod's node reports a reason for waiting, which ends the start.
type apiServer struct {
	// mishaps answer the first requests to create the pod. One stores it by calling store.
	mishaps []func(w http.ResponseWriter, store func())
	waiting string

	mu               sync.Mutex
	creates, watches int
	pod              json.RawMessage
	deleted          bool
}

func refuse(w http.ResponseWriter, code int, reason, message string) {
	w.WriteHeader(code)
	fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "reason": %q, "message": %q}`, code, reason, message)
}

func (s *apiServer) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.Method == http.MethodPost:
		s.creates++
		switch {
		case s.creates <= len(s.mishaps):
			s.mishaps[s.creates-1](w, func() { s.pod = body })
		case s.pod != nil: // admission comes before storage, and the quota has room for one
			refuse(w, http.StatusForbidden, "Forbidden", "exceeded quota")
		default:
			s.pod = body
			_, _ = w.Write(body)
		}
	case r.Method == http.MethodDelete:
		s.deleted = true
	case r.URL.Query().Has("watch"):
		s.watches++
		if s.watches == 1 {
			fmt.Fprint(w, `{"type": "MODIFIED", "obj`)
			return
		}
		fmt.Fprintf(w, `{"type": "MODIFIED", "object": {"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "n"}, "status": {"initContainerStatuses": [
			{"name": "supply", "image": "i", "state": {"waiting": {"reason": %q, "message": "the node's words"}}}]}}}`, s.waiting)
	case s.pod == nil:
		refuse(w, http.StatusNotFound, "NotFound", "no such pod")
	default:
		_, _ = w.Write(s.pod)
	}
}

func (s *apiServer) open(ctx context.Context, t *testing.T, image, guestImage string) error {
	o := faked(t, s.serve)
	o.SeccompProfile, o.GuestImage = "namespaces.json", guestImage // the profile spares the listener's pod
	_, err := sable.Open(ctx, New(o), sable.Spec{Image: image})
	return err
}

func TestWhatMayPassIsRetriedWithOnePod(t *testing.T) {
	t.Parallel()
	type mishap = func(http.ResponseWriter, func())
	answer := func(code int, reason string) mishap {
		return func(w http.ResponseWriter, _ func()) { refuse(w, code, reason, "not now") }
	}
	stored := func(then mishap) mishap {
		return func(w http.ResponseWriter, store func()) {
			store()
			then(w, store)
		}
	}
	cut := func(http.ResponseWriter, func()) { panic(http.ErrAbortHandler) }
	conflict := answer(http.StatusConflict, "Conflict")
	for name, c := range map[string]struct {
		mishaps []mishap
		creates int
	}{
		"a quota's conflict": {[]mishap{conflict, conflict}, 3},
		"throttled":          {[]mishap{answer(http.StatusTooManyRequests, "TooManyRequests")}, 2},
		"server errors":      {[]mishap{answer(http.StatusInternalServerError, "InternalError"), answer(http.StatusServiceUnavailable, "ServiceUnavailable")}, 3},
		"cut before storing": {[]mishap{cut}, 2},
		"cut after storing":  {[]mishap{stored(cut)}, 1},
		"half an answer":     {[]mishap{stored(func(w http.ResponseWriter, _ func()) { fmt.Fprint(w, `{"metadata": `) })}, 1},
		"a late time-out":    {[]mishap{stored(answer(http.StatusGatewayTimeout, "Timeout"))}, 1},
		"stored still later": {[]mishap{answer(http.StatusGatewayTimeout, "Timeout"), stored(answer(http.StatusConflict, "AlreadyExists"))}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &apiServer{mishaps: c.mishaps, waiting: "ErrImageNeverPull"}
			fails(t, s.open(t.Context(), t, "python", ""), sable.ErrUnavailable, "the node's words")
			s.mu.Lock()
			defer s.mu.Unlock()
			same(t, "creates, and whether it was deleted", fmt.Sprint(s.creates, s.deleted), fmt.Sprint(c.creates, true))
		})
	}
}

func TestWhatCannotPassIsNotRetried(t *testing.T) {
	t.Parallel()
	for reason, code := range map[string]int{"Forbidden": http.StatusForbidden, "AlreadyExists": http.StatusConflict} {
		s := &apiServer{mishaps: []func(http.ResponseWriter, func()){func(w http.ResponseWriter, _ func()) { refuse(w, code, reason, "never") }}}
		fails(t, s.open(t.Context(), t, "python", ""), sable.ErrUnavailable, "never")
		s.mu.Lock()
		same(t, "creates, and whether a pod was deleted", fmt.Sprint(s.creates, s.deleted), "1 false")
		s.mu.Unlock()
	}
}

func TestACancelEndsTheRetries(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := &apiServer{waiting: "ErrImageNeverPull", mishaps: []func(http.ResponseWriter, func()){func(w http.ResponseWriter, _ func()) {
		cancel()
		refuse(w, http.StatusConflict, "Conflict", "not now")
	}}}
	fails(t, s.open(ctx, t, "python", ""), context.Canceled)
	s.mu.Lock()
	defer s.mu.Unlock()
	same(t, "creates", s.creates, 1)
}

func TestAFinalReasonForWaitingFailsAtOnce(t *testing.T) {
	t.Parallel()
	for _, reason := range []string{"ImageInspectError", "PreCreateHookError", "PreStartHookError", "CreateContainerConfigError", "AReasonOfTomorrow"} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			s := &apiServer{waiting: reason}
			fails(t, s.open(t.Context(), t, "python", ""), sable.ErrUnavailable, reason, "the node's words")
		})
	}
}

// The kubelet reports a failed pull, then its pause, and then what the next try came to.
func TestAPullGetsASecondTry(t *testing.T) {
	t.Parallel()
	waiting := func(reason, message string) string {
		return fmt.Sprintf(`{"waiting": {"reason": %q, "message": %q}}`, reason, message)
	}
	failed, pause := waiting("ErrImagePull", "pull QPS exceeded"), waiting("ImagePullBackOff", "Back-off pulling image")
	for name, c := range map[string]struct {
		states []string
		want   string
	}{
		"which succeeds":       {[]string{failed, failed, pause, waiting("PodInitializing", ""), `{"running": {}}`}, ""},
		"after an outage":      {[]string{waiting("RegistryUnavailable", ""), pause, `{"running": {}}`}, ""},
		"which fails":          {[]string{failed, pause, waiting("ErrImagePull", "not found"), `{"running": {}}`}, "could not pull i: not found"},
		"or the start is late": {[]string{failed, pause}, "did not start within 1m0s: the node n could not pull i: pull QPS exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			var said strings.Builder
			p := &pod{cluster: &cluster{options: &Options{StartTimeout: time.Minute}}, progress: &said, changed: make(chan struct{})}
			advance := func() {
				if len(c.states) == 0 {
					p.changed = nil
					cancel(errSlow)
					return
				}
				p.state = &corev1.Pod{}
				status := `{"spec": {"nodeName": "n"}, "status": {"containerStatuses": [{"name": "sandbox", "image": "i", "state": ` + c.states[0] + `}]}}`
				if err := json.Unmarshal([]byte(status), p.state); err != nil {
					t.Fatal(err)
				}
				c.states = c.states[1:]
			}
			close(p.changed) // each look finds the next state
			advance()
			err := p.awaitStart(ctx, func(state *corev1.Pod) bool {
				advance()
				return containerStatus(state, sandboxContainer).State.Running != nil
			})
			if c.want == "" {
				same(t, "the error", fmt.Sprint(err), "<nil>")
			} else {
				fails(t, err, sable.ErrUnavailable, c.want)
			}
			same(t, "notices of the wait", strings.Count(said.String(), "waiting for a second try"), 1)
		})
	}
}

// CRI-O refuses a short name, or looks for it in other registries.
func TestImagesAreSentByTheirFullNames(t *testing.T) {
	t.Parallel()
	digest := "@sha256:" + strings.Repeat("0", 64)
	for given, want := range map[string]string{
		"": "docker.io/library/python:3.12-slim", "me/app": "docker.io/me/app:latest", "node" + digest: "docker.io/library/node" + digest,
		"localhost/app:1": "localhost/app:1", "example.com:5000/app:1": "example.com:5000/app:1",
	} {
		t.Run(given, func(t *testing.T) {
			t.Parallel()
			s := &apiServer{waiting: "ErrImageNeverPull"}
			fails(t, s.open(t.Context(), t, given, "me/sable:2"), sable.ErrUnavailable)
			s.mu.Lock()
			defer s.mu.Unlock()
			var sent struct {
				Spec struct{ InitContainers, Containers []struct{ Image string } }
			}
			_ = json.Unmarshal(s.pod, &sent)
			same(t, "the images", fmt.Sprint(sent.Spec), "{[{docker.io/me/sable:2}] [{"+want+"} {"+want+"}]}")
		})
	}
}
