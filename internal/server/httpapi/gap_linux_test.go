package httpapi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sable/sable/internal/api"
)

func TestDroppedBackgroundOutputIsNamed(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	command := acme.start(acme.sandbox(""), "seq", "400000")
	ended := get[api.Command](acme, "GET "+command+"?wait=1m", "")
	mark, kept, _ := strings.Cut(ended.Stdout, "\n")
	same(t, mark, fmt.Sprintf("[... %d bytes cut ...]", ended.Result.StdoutBytes-int64(len(kept))))
	same(t, fmt.Sprint(ended.Truncated), "[stdout]")
	name, _ := events(t, acme.open("GET "+command+"/events", nil))()
	same(t, name, "gap")
}
