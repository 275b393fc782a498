//go:build unix

package conformance

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/egress/egresstest"
)

const pngMagic = "\x89PNG"

func (o outcome) pngs() (count int) {
	o.c.Helper()
	for _, shown := range o.ok().Results {
		var image []byte
		if json.Unmarshal(shown.Data["image/png"], &image) == nil && bytes.HasPrefix(image, []byte(pngMagic)) {
			count++
		}
	}
	return count
}

var libraryCases = group{
	"notebook": func(c *check) {
		b := c.fresh().needsModules("pandas", "matplotlib", "pip")
		r := b.cell(sable.Python, "import json, ssl, sqlite3, numpy, pandas, matplotlib").prints("")
		c.equal("warnings", r.Stderr, "")

		table := b.cell(sable.Python, "pandas.DataFrame({'day': pandas.date_range('2024-01-01', periods=2)})").ok()
		c.contains("the text", show(table.Results[0].Data["text/plain"]), "2024-01-02")
		c.contains("the HTML", show(table.Results[0].Data["text/html"]), "2024-01-02")
		b.cell(sable.Python, "class Odd:\n def _repr_html_(self): 1/0\n def __repr__(self): return 'odd'\nOdd()").gives("odd")

		plots := "import matplotlib.pyplot as plt\nplt.figure(); plt.plot([1, 2]); plt.figure(); plt.plot([2, 1]); plt.show()"
		c.equal("PNGs", b.cell(sable.Python, plots).pngs(), 2)
		c.equal("PNGs in the next cell", b.cell(sable.Python, "1").gives("1").pngs(), 0)

		c.must(b.WriteFile(c.Context(), egresstest.WheelName, egresstest.Wheel()))
		b.bash("python3 -m pip install --no-index ./" + egresstest.WheelName).ok()
		b.cell(sable.Python, "import tiny, pandas; tiny.greeting").gives("'" + egresstest.Greeting + "'")
	},
	"csv_in_and_chart_out": func(c *check) {
		dir := c.folder(map[string]string{"sales.csv": "month,total\n1,5\n2,8\n"})
		b := c.open(sable.Spec{Workspace: dir}).needsModules("pandas", "matplotlib")
		r := b.python("import pandas; frame = pandas.read_csv('sales.csv'); frame.plot().figure.savefig('chart.png'); print(frame.total.sum())")
		const ifSlow = "Matplotlib is building the font cache; this may take a moment.\n" // after 5 s of it
		c.equal("warnings", strings.TrimPrefix(r.prints("13\n").changed("created /workspace/chart.png").Stderr, ifSlow), "")
		chart, err := os.ReadFile(filepath.Join(dir, "chart.png"))
		c.must(err)
		c.equal("the chart's start and size", []any{string(chart[:4]), int64(len(chart))}, []any{pngMagic, r.Files[0].Size})
	},
	"thread_pools_follow_the_cpu_limit": func(c *check) {
		b := c.limited(sable.Limits{CPUs: 1, Pids: 32}).needsModules("numpy")
		b.python("import numpy, os; a = numpy.ones((200, 200)); print((a @ a)[0, 0], os.environ['OPENBLAS_NUM_THREADS'])").prints("200.0 1\n")
	},
}
