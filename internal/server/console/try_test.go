package console

import (
	"fmt"
	"testing"
)

func TestTrialsAreBounded(t *testing.T) {
	var ts trials
	start := func(tenant string) (*trial, error) {
		next := &trial{id: fmt.Sprint(len(ts.all)), tenant: tenant, done: make(chan struct{})}
		return next, ts.add(next)
	}
	for range tenantTrials {
		if _, err := start("busy"); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := start("busy"); err == nil {
		t.Error("a run that was still going made way for another")
	}
	ts.finish(ts.all[3], trialEnd{})
	if _, err := start("busy"); err != nil || len(ts.all) != tenantTrials {
		t.Errorf("%d are kept: %v", len(ts.all), err)
	}

	large := trialEnd{Result: make([]byte, trialsBytes/2+1)}
	first, _ := start("other")
	second, _ := start("other")
	ts.finish(first, large)
	ts.finish(second, large)
	if len(ts.all) != tenantTrials+1 || ts.all[tenantTrials] != second {
		t.Errorf("%d are kept, want the running ones and the latest result", len(ts.all))
	}
}
