package service

import (
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
)

func TestATenantsProjectHasNothingOfTheOperators(t *testing.T) {
	source := &config.Template{}
	source.Spec.Project, source.Limits.MaxTimeout = t.TempDir(), time.Minute
	served, err := newTemplate(source, Options{Backend: func(*config.Template) (sable.Backend, error) { return sable.Backend{}, nil }})
	if err != nil || !served.Spec.NoToolchains || served.Limits.Pids < 4096 || served.Limits.Timeout != time.Minute {
		t.Errorf("got %+v, %v", served, err)
	}
}
