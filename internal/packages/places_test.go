package packages

import (
	"context"
	"testing"
)

func TestNoTenantGetsEveryPlace(t *testing.T) {
	p := NewPlaces(1)
	admitted := func(tenant string) (leave func()) {
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		share, err := p.Share(ctx, tenant, giveUp)
		if err != nil {
			return nil
		}
		place, err := p.Take(ctx, giveUp)
		if err != nil {
			share()
			return nil
		}
		return func() { place(); share() }
	}
	leave := admitted("a")
	if leave == nil || admitted("a") != nil || admitted("b") == nil || admitted("c") != nil {
		t.Fatal("want one place for each of the first two tenants")
	}
	if leave(); admitted("c") == nil {
		t.Error("a place was not given back")
	}
}
