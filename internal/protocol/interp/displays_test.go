//go:build linux

package interp

import (
	"os"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// plotRig has the current plotting libraries. With extras, it has IPython and vl-convert too.
func plotRig(t *testing.T, extras bool) *rig {
	testenv.Slow(t)
	t.Parallel()
	r := newRig(t, "python")
	r.program = fromRig(t, "venv/bin/python")
	if extras {
		r.env = append(r.env, "PYTHONPATH="+fromRig(t, "extras"))
	}
	return r
}

func TestPlotsThatABrowserDraws(t *testing.T) {
	const (
		page   = "text/html+text/plain"
		plotly = "application/vnd.plotly.v1+json+" + page
	)
	for name, altair := range map[string]string{
		"alone":       "application/vnd.vegalite.v6+json+" + page,
		"with extras": "application/vnd.vegalite.v6+json+image/png+" + page,
	} {
		t.Run(name, func(t *testing.T) {
			r := plotRig(t, name != "alone")
			cases := [][2]string{
				{"import plotly.graph_objects as go\nfig = go.Figure(go.Bar(y=[1, 2])); fig.show(); fig.show('browser', width=300)", plotly + " " + plotly},
				{"from plotly.offline import init_notebook_mode, iplot\ninit_notebook_mode(); iplot(fig)", plotly},
				{"import altair as alt\nchart = alt.Chart(alt.Data(values=[{'a': 1}])).mark_bar().encode(y='a:Q'); chart.show()", altair},
				{"from bokeh.plotting import figure, output_file, output_notebook, show\np = figure(); p.line([1], [2]); show(p); output_notebook(); show(p)", page + " " + page},
			}
			var script, want []string
			for _, c := range cases {
				script, want = append(script, c[0]), append(want, c[1])
			}
			if got := r.copied("main.py", strings.Join(script, "\n")); formats(t, got) != strings.Join(want, " ") || got.stdout != "" {
				t.Errorf("a script gave %q, and printed %q", formats(t, got), got.stdout)
			}
			s := r.start(Interpreter("python", r.lib))
			s.checkFormats(append(cases, [2]string{"display(p, chart); fig", page + " " + altair + " " + plotly}))
			s.check(step{code: "fig", main: "<Plotly figure; a PNG of it needs the pip package kaleido and Chrome>"},
				step{code: "output_file('p.html'); show(p); 'Bokeh' in open('p.html').read()", main: "True"},
				step{code: "chart.encode(x='untyped').show()", stderr: "~could not be drawn: ValueError"})
		})
	}
}

func TestIPythonDisplay(t *testing.T) {
	for _, name := range []string{"stand-in", "real"} {
		t.Run(name, func(t *testing.T) {
			r := plotRig(t, name == "real")
			r.write(r.work, "site-packages/library.py", "from IPython.display import HTML, display\ndef show(): display(HTML('<b>'))")
			const code = `import sys; sys.path.append('site-packages')
import library; library.show()
from IPython import display as d, get_ipython
assert get_ipython() is None
d.clear_output(wait=True)
d.display_markdown('*', raw=True)
d.publish_display_data({'a/b': 1})
d.display(d.Math('x'), display_id=True).update(d.Javascript('1'))
class Own:
    def _ipython_display_(self): d.display(d.Audio([0, 1], rate=8000), d.IFrame('a.html', 1, 1))
d.display(Own())`
			const want = "text/html+text/plain text/markdown a/b text/latex+text/plain application/javascript+text/plain text/html+text/plain text/html+text/plain"
			if got := r.copied("main.py", code); formats(t, got) != want || strings.Contains(got.stdout, "\x1b") {
				t.Errorf("a script gave %q, and printed %q", formats(t, got), got.stdout)
			}
			r.start(Interpreter("python", r.lib)).checkFormats([][2]string{{code, want}})
		})
	}
}

func TestALibraryThatProbesForIPythonFindsNone(t *testing.T) {
	r := plotRig(t, false)
	r.write(r.work, "site-packages/library.py", "try: import IPython\nexcept ImportError: print('none')")
	r.write(r.work, "own.py", "import IPython; print(IPython.get_ipython())")
	const code = "import sys, importlib.util as u; sys.path.append('site-packages'); print(u.find_spec('IPython')); import library, own"
	if got := r.copied("main.py", code); got.stdout != "None\nnone\nNone\n" {
		t.Errorf("%+v", got)
	}
}

// Boxes all look alike, so two labels give two pictures only if their glyphs are drawn.
const labels = `import io, warnings, matplotlib.pyplot as plt
def draw(label, format='raw'):
    figure, out = plt.figure(figsize=(1, 1)), io.BytesIO()
    figure.text(0, .5, label, weight='bold'); figure.savefig(out, format=format); plt.close()
    return out.getvalue()
def differ(*pairs): print(*(draw(a) != draw(b) for a, b in pairs))
`

func TestFontFallback(t *testing.T) {
	for _, name := range []string{"Debian's Matplotlib", "the current one"} {
		t.Run(name, func(t *testing.T) {
			r := plotRig(t, false)
			if name != "the current one" {
				needModules(t, "matplotlib")
				r.program = program(t, "python")
			}
			s := r.start(Interpreter("python", r.lib))
			// No font has a character of Tangut.
			s.check(step{code: labels + "warnings.simplefilter('ignore'); _ = draw('\U00017000')", stderr: "~no installed font has '\U00017000' (U+17000)"})
			r.must(os.Symlink(fromRig(t, "fonts"), r.home+"/.fonts"))
			const compare = "warnings.simplefilter('error'); differ(('中', '文'), ('क', 'ख'), ('中 $x$', '文 $x$')); _ = draw('a中क', 'pdf'), draw('a中क', 'svg')"
			if got := s.cell(compare); got.stdout != "True True True\n" || got.Error != nil || strings.Contains(got.stderr, "no installed font") {
				t.Errorf("a cell: %+v\n%+v", got, got.Error)
			}
			hook := t.TempDir()
			for name, data := range Files(FigureHook) {
				r.write(hook, name, string(data))
			}
			r.env = append(r.env, "PYTHONPATH="+hook)
			if got := r.run([]string{"-c", labels + "differ(('中', '文'))"}); got.stdout != "True\n" || got.stderr != "" {
				t.Errorf("a command: %+v", got)
			}
		})
	}
}
