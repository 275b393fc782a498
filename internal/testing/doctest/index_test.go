package doctest_test

import (
	"fmt"
	"net"
	"net/http"

	"github.com/sable/sable/internal/host/packages/indextest"
)

// serveIndex serves stand-ins for the packages that the examples name, and prints a line once it
// listens. It runs in a process of its own, since each page has a network namespace.
func serveIndex(address string) {
	var index indextest.Index
	index.Wheel("pandas", "2.0", map[string]string{"pandas.py": "stand_in = True\n"})
	index.Wheel("matplotlib", "3.8", nil)
	index.Wheel("pytest", "8.0", map[string]string{
		"pytest.py":         "def main(): pass\n",
		"/entry_points.txt": "[console_scripts]\npytest = pytest:main\n",
	})
	index.NPM("zod", nil, map[string]string{"index.js": ""})
	listener := must(net.Listen("tcp", address))
	fmt.Println("listening")
	panic(http.Serve(listener, &index))
}
