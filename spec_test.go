package sable

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/sable/sable/internal/host/packages"
	"github.com/sable/sable/internal/protocol"
)

// A caller who sets spec.Env["JOB"] for each job must not hand one job's value to the next one's Python.
func TestAPoolIsNotReachedByLaterChangesToItsSpec(t *testing.T) {
	backend, standbys := newFake("fake", LevelContainer), make(chan []protocol.Text, 8)
	backend.serve = func(request *protocol.Request, stream io.ReadWriteCloser) {
		if request.Op == protocol.OpStandby {
			standbys <- request.Call.Env
			_ = protocol.NewConn(stream, protocol.MaxHostFrame).Answer(protocol.Standby{}, nil)
		}
	}
	spec := Spec{Env: map[string]string{"JOB": "none"}}
	pool, err := NewPool(t.Context(), backend.backend(), spec, PoolOptions{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close() //nolint:errcheck // a fake cannot fail to be destroyed
	<-standbys

	spec.Env["JOB"] = "private"
	sandbox, err := Open(t.Context(), pool.Backend(), spec)
	if err != nil {
		t.Fatal(err)
	}
	defer sandbox.Close()
	if env := <-standbys; !slices.Contains(env, "JOB=none") {
		t.Errorf("the next sandbox's Python has %q", env)
	}
	spec.Env["LATER"] = ""
	if names := sandbox.Policy().EnvNames; !slices.Equal(names, []string{"JOB"}) {
		t.Errorf("the policy names %q", names)
	}
}

func TestACloneSharesNoListOrMap(t *testing.T) {
	var check func(name string, field func(*Spec) reflect.Value)
	check = func(name string, field func(*Spec) reflect.Value) {
		var spec Spec
		switch v := field(&spec); v.Kind() {
		case reflect.Struct:
			for i := range v.NumField() {
				check(name+"."+v.Type().Field(i).Name, func(s *Spec) reflect.Value { return field(s).Field(i) })
			}
			return
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
		default:
			return
		}
		clone := spec.clone()
		if !reflect.DeepEqual(clone, spec) || field(&clone).Pointer() == field(&spec).Pointer() {
			t.Errorf("%s is not copied", name)
		}
	}
	check("Spec", func(s *Spec) reflect.Value { return reflect.ValueOf(s).Elem() })
}

// A new field of Spec fails this test until someone decides whether an installer gets it.
func TestAnInstallerGetsEveryFieldThatIsNotWithheld(t *testing.T) {
	withheld := []string{
		"Env", "Workspace", "Project", "Mounts", "Review", "NoUndo", "UndoSize", "Protect", "TrackHome", "Limits.CPUTime", "Limits.MaxTimeout", "Limits.Output",
		"Network.MaxHosts", "Network.Secrets", "Network.LookupSecret", "Network.MaxConnections", "Network.MaxTraffic", "Packages",
		"Build", "Setup", "WritableRoot", "User",
	}
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Struct:
			for _, field := range v.Fields() {
				fill(field)
			}
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
		case reflect.Func:
			v.Set(reflect.MakeFunc(v.Type(), nil))
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Interface:
			v.Set(reflect.ValueOf(struct {
				io.Writer
				Recorder
			}{}))
		default:
			v.Set(reflect.ValueOf(1).Convert(v.Type()))
		}
	}
	model := &Sandbox{startedGuest: &startedGuest{}}
	model.isolation.Level = LevelContainer
	fill(reflect.ValueOf(&model.spec).Elem())
	var check func(prefix string, v reflect.Value)
	check = func(prefix string, v reflect.Value) {
		for field, value := range v.Fields() {
			switch name := prefix + field.Name; {
			case slices.Contains(withheld, name):
				if !value.IsZero() {
					t.Errorf("an installer gets %s", name)
				}
			case value.Kind() == reflect.Struct:
				check(name+".", value)
			case value.IsZero():
				t.Errorf("an installer does not get %s; pass it on in installerSpec, or list it here as withheld", name)
			}
		}
	}
	check("", reflect.ValueOf(installerSpec(model, packages.Key{Image: "image", Python: "python"}, &packages.Index{})))
}

func TestSandboxesLookUpTheirOwnSecretsSideBySide(t *testing.T) {
	t.Setenv("TOKEN", "from the environment")
	fake := newFake("fake", LevelContainer)
	fake.serve = func(request *protocol.Request, stream io.ReadWriteCloser) {
		if request.Op == protocol.OpStandby {
			_ = protocol.NewConn(stream, protocol.MaxHostFrame).Answer(protocol.Standby{}, nil)
		}
	}
	spec := Spec{Network: Network{AllowHosts: []string{"a.test"}, Secrets: []string{"TOKEN@a.test"}}}
	pool, err := NewPool(t.Context(), fake.backend(), spec, PoolOptions{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close() //nolint:errcheck // a fake cannot fail to be destroyed

	// The second start runs whole within the first one's lookup. Neither may take the
	// environment's value, or the pool's sandbox that holds it.
	first, second := spec, spec
	second.Network.LookupSecret = func(string) string { return "" }
	var asked []string
	first.Network.LookupSecret = func(name string) string {
		asked = append(asked, name)
		if _, err := Open(t.Context(), pool.Backend(), second); !errors.Is(err, ErrInvalid) {
			t.Errorf("a secret with no value: got %v", err)
		}
		return "its own"
	}
	sandbox, err := Open(t.Context(), pool.Backend(), first)
	if err != nil {
		t.Fatal(err)
	}
	defer sandbox.Close()
	if !slices.Equal(asked, []string{"TOKEN"}) {
		t.Errorf("the lookup was asked for %q", asked)
	}
}

func TestATenantGetsNothingOfThisUsers(t *testing.T) {
	t.Setenv("PIP_INDEX_URL", "https://operator.example/simple")
	for tenant, want := range map[string]bool{"": true, "local": true, "acme": false} {
		s := &Sandbox{startedGuest: &startedGuest{}}
		s.spec.Tenant, s.spec.Network.AllowHosts = tenant, []string{"@pypi"}
		if _, got := s.projectSettings().Files["/.config/pip/pip.conf"]; got != want {
			t.Errorf("the tenant %q has this user's index: %v", tenant, got)
		}
	}
}
