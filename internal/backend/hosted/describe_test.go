package hosted

import (
	"testing"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/protocol/setup/hostedmsg"
)

func TestASandboxWaitsInAPoolForABoundedTime(t *testing.T) {
	if life := describe(&backend.Plan{}, &hostedmsg.Report{}).ShelfLife; life <= 0 || life > 10*time.Minute {
		t.Errorf("its shelf life is %s", life)
	}
}
