package gitrepo

import (
	"bytes"
	"cmp"
	"container/heap"
	"math"
	"path"
	"strconv"
	"strings"
)

const (
	maxCommit = 4 << 20
	// clockSlack is how many commits a search goes on for, once they are older than all that it looks for. Clocks can be wrong.
	clockSlack = 256
)

// node is a commit, or a tag, whose only parent is what it names.
type node struct {
	parents []ID
	date    int64
}

func (s *store) node(id ID) (n node, err error) {
	k, data, err := s.read(id, maxCommit)
	if err != nil || k != commitKind && k != tagKind {
		return n, err
	}
	header, _, _ := bytes.Cut(data, []byte("\n\n"))
	inParents := true // git heeds only those that directly follow the tree
	for i, line := range strings.Split(string(header), "\n") {
		field, value, _ := strings.Cut(line, " ")
		other, isID := s.format.parse(value)
		switch {
		case i == 0 && k == tagKind && field == "object" && isID:
			// Git believes the type that a tag gives, and would not look for the parents of what is said to be a file.
			target, _, err := s.read(other, maxCommit)
			if err != nil || !bytes.HasPrefix(data[len(line):], []byte("\ntype "+kindNames[target]+"\n")) {
				return n, cmp.Or(err, errMalformed)
			}
			return node{parents: []ID{other}, date: math.MaxInt64}, nil
		case i == 0 && (k == tagKind || field != "tree" || !isID):
			return n, errMalformed
		case i == 0:
		case inParents && field == "parent" && isID:
			n.parents = append(n.parents, other)
		case field == "committer":
			seconds, _, _ := strings.Cut(strings.TrimSpace(value[strings.LastIndexByte(value, '>')+1:]), " ")
			n.date, _ = strconv.ParseInt(seconds, 10, 64) // it only orders a search
			return n, nil
		default:
			inParents = false
		}
	}
	return n, nil
}

// newestFirst is a heap.
type newestFirst []node

func (q newestFirst) Len() int           { return len(q) }
func (q newestFirst) Less(i, j int) bool { return q[i].date > q[j].date }
func (q newestFirst) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *newestFirst) Push(n any)        { *q = append(*q, n.(node)) }
func (q *newestFirst) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (s *store) shallow() (idSet, error) {
	content, err := s.openIfThere(path.Join(s.Common, "shallow"))
	if err != nil {
		return nil, err
	}
	return s.format.parseShallow(content)
}

// dropReached removes from wanted what can be reached from the tips, reading at most budget objects. In doubt, an object stays.
func (s *store) dropReached(wanted idSet, tips []ID, budget int) {
	for _, tip := range tips {
		delete(wanted, tip)
	}
	if len(wanted) == 0 || len(tips) == 0 {
		return
	}
	shallow, err := s.shallow()
	if err != nil {
		return
	}
	var queue newestFirst
	seen := idSet{}
	visit := func(ids []ID) {
		for _, id := range ids {
			delete(wanted, id)
			if seen[id] || len(seen) >= budget || len(wanted) == 0 {
				continue
			}
			seen[id] = true
			if n, err := s.node(id); err == nil && !shallow[id] && len(n.parents) <= budget {
				heap.Push(&queue, n)
			}
		}
	}
	oldest := int64(math.MaxInt64)
	for id := range wanted {
		if n, err := s.node(id); err == nil && n.date != 0 {
			oldest = min(oldest, n.date)
		}
	}
	visit(tips)
	for slack := clockSlack; len(queue) > 0 && len(wanted) > 0 && slack > 0; {
		n := heap.Pop(&queue).(node)
		if n.date < oldest {
			slack--
		}
		visit(n.parents)
	}
}
