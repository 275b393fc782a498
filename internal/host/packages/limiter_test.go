package packages

import (
	"context"
	"testing"
)

func TestNoTenantGetsEverySlot(t *testing.T) {
	p := NewLimiter(1)
	admitted := func(tenant string) (leave func()) {
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		share, err := p.WaitForTenant(ctx, tenant, giveUp)
		if err != nil {
			return nil
		}
		slot, err := p.Wait(ctx, giveUp)
		if err != nil {
			share()
			return nil
		}
		return func() { slot(); share() }
	}
	leave := admitted("a")
	if leave == nil || admitted("a") != nil || admitted("b") == nil || admitted("c") != nil {
		t.Fatal("want one slot for each of the first two tenants")
	}
	leave()
	if admitted("c") == nil {
		t.Error("a slot was not given back")
	}
}
