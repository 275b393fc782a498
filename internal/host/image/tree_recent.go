package image

import (
	"context"
	"slices"
	"sync"
)

// keptTrees is how many each build keeps: those of its last few steps, and one to copy from.
const keptTrees = 4

// stacked is the tree of some layers. It never changes.
type stacked struct {
	layers []string
	*tree
}

// recent holds the last trees of each build that this process is running. The next step, its sandbox and the
// naming of the image each need one of them with a layer or two more, which spares them the reading of every index.
var recent struct {
	sync.Mutex
	trees map[*Work][]stacked
}

func (w *Work) keep(s stacked) {
	recent.Lock()
	defer recent.Unlock()
	if recent.trees == nil {
		recent.trees = map[*Work][]stacked{}
	}
	kept := slices.DeleteFunc(recent.trees[w], func(old stacked) bool { return old.tree == s.tree })
	recent.trees[w] = append(slices.Delete(kept, 0, max(len(kept)+1-keptTrees, 0)), s)
}

func (w *Work) forgetTrees() {
	recent.Lock()
	defer recent.Unlock()
	delete(recent.trees, w)
}

// longestStart returns the kept tree that has the most of the lowest of layers, or else an empty one.
func (s *Store) longestStart(layers []string) stacked {
	recent.Lock()
	defer recent.Unlock()
	start := stacked{tree: newTree(s.limits)}
	for w, trees := range recent.trees {
		for _, t := range trees {
			if n := len(t.layers); w.store.dir == s.dir && n > len(start.layers) && n <= len(layers) && slices.Equal(t.layers, layers[:n]) {
				start = t
			}
		}
	}
	return start
}

// stack returns the tree of layers, which others may have too.
func (s *Store) stack(ctx context.Context, start stacked, layers []string) (stacked, error) {
	if len(start.layers) == len(layers) {
		return start, nil
	}
	t := start.fork()
	if err := s.applyAll(ctx, t, layers[len(start.layers):]); err != nil {
		return stacked{}, err
	}
	return stacked{slices.Clone(layers), t}, t.checkLengths()
}

// fork returns a copy that more layers can be applied to.
func (t *tree) fork() *tree {
	c := t.reader()
	c.root, c.budget = t.root.copy(map[*attributes]*attributes{}), &budget{limits: t.budget.limits}
	c.budget.bytes.Store(t.budget.bytes.Load())
	c.budget.entries.Store(t.budget.entries.Load())
	c.budget.names.Store(t.budget.names.Load())
	return c
}

// reader returns the same tree, with a count of steps that is the caller's own.
func (t *tree) reader() *tree { return new(*t) }

// copy keeps hard links together.
func (n *node) copy(copied map[*attributes]*attributes) *node {
	c := *n
	if n.kind != kindDir {
		if c.attrs = copied[n.attrs]; c.attrs == nil {
			c.attrs = new(*n.attrs)
			copied[n.attrs] = c.attrs
		}
		return &c
	}
	c.attrs, c.children = new(*n.attrs), make(map[string]*node, len(n.children))
	for name, child := range n.children {
		c.children[name] = child.copy(copied)
	}
	return &c
}
