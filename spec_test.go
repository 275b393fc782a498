package sable

import (
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/sable/sable/internal/wire"
)

// A caller who sets spec.Env["JOB"] for each job must not hand one job's value to the next one's Python.
func TestAPoolIsNotReachedByLaterChangesToItsSpec(t *testing.T) {
	backend, standbys := newFake("fake", LevelContainer), make(chan []wire.Text, 8)
	backend.serve = func(request *wire.Request, stream io.ReadWriteCloser) {
		if request.Op == wire.OpStandby {
			standbys <- request.Call.Env
			_ = wire.NewConn(stream, wire.MaxHostFrame).Answer(wire.Standby{}, nil)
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
	box, err := Open(t.Context(), pool.Backend(), spec)
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	if env := <-standbys; !slices.Contains(env, "JOB=none") {
		t.Errorf("the next sandbox's Python has %q", env)
	}
	spec.Env["LATER"] = ""
	if names := box.Policy().EnvNames; !slices.Equal(names, []string{"JOB"}) {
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
