package graph_test

import (
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
)

// The transitive closure of a small random graph says what each walk must find.
func TestAgainstClosure(t *testing.T) {
	const size = 8
	random, nodes := rand.New(rand.NewPCG(1, 2)), []int{0, 1, 2, 3, 4, 5, 6, 7}
	for range 500 {
		var edges [size][]int
		var leads [size][size]bool
		for range random.IntN(2 * size) {
			from, to := random.IntN(size), random.IntN(size)
			edges[from], leads[from][to] = append(edges[from], to), true
		}
		for via := range size {
			for from := range size {
				for to := range size {
					leads[from][to] = leads[from][to] || (leads[from][via] && leads[via][to])
				}
			}
		}
		next := func(node int) []int { return edges[node] }
		cyclic, reached := graph.Cycles(nodes, next), graph.Reach([]int{0}, next)
		ends := graph.Fold(func(node int) (bool, []int) { return true, edges[node] }, func(a, b bool) bool { return a && b })
		for node := range size {
			endless := slices.ContainsFunc(nodes, func(to int) bool { return leads[node][to] && leads[to][to] })
			together := slices.DeleteFunc(slices.Clone(nodes), func(to int) bool { return !leads[node][to] || !leads[to][node] })
			if !slices.Equal(slices.Sorted(slices.Values(cyclic[node])), together) || reached[node] != (node == 0 || leads[0][node]) || ends(node) == endless {
				t.Fatalf("in %v, the node %d is on a cycle with %v, reached: %t, ends: %t", edges, node, cyclic[node], reached[node], ends(node))
			}
		}
	}
}

func TestLongChainNeedsNoDeepStack(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(256 << 10))
	const length = 50_000
	visits := 0
	depth := graph.Fold(func(node int) (int, []int) {
		if visits++; node == length-1 {
			return 0, nil
		}
		return 0, []int{node + 1}
	}, func(own, below int) int { return max(own, below+1) })
	for node := range length {
		if got := depth(node); got != length-1-node {
			t.Fatalf("the node %d has the depth %d", node, got)
		}
	}
	if cyclic := graph.Cycles([]int{0}, func(node int) []int { return []int{(node + 1) % length} }); visits != length || len(cyclic) != length {
		t.Errorf("%d visits and %d nodes on the cycle, want %d of each", visits, len(cyclic), length)
	}
}
