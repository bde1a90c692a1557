// Package graph walks chains of owners and holders. They may be as long as the cluster is large, and may be cycles,
// so every walk visits a node once, and none recurses.
package graph

import "slices"

// walk goes depth first from start. enter gives a node's successors, or false for a node that has been seen.
// leave is called once all of them have been walked.
func walk[N any](start N, enter func(N) (next []N, fresh bool), leave func(node N, next []N)) {
	type frame struct {
		node   N
		next   []N
		walked int
	}
	var stack []frame
	push := func(node N) {
		if next, fresh := enter(node); fresh {
			stack = append(stack, frame{node: node, next: next})
		}
	}
	for push(start); len(stack) > 0; {
		if top := &stack[len(stack)-1]; top.walked < len(top.next) {
			top.walked++
			push(top.next[top.walked-1])
		} else {
			stack = stack[:len(stack)-1]
			leave(top.node, top.next)
		}
	}
}

// Fold returns a function that gives a node's value: its own, merged with that of each successor. Values are remembered.
// Where a cycle closes, the node at which it was entered counts with the zero value.
func Fold[N comparable, V any](visit func(N) (own V, next []N), merge func(own, successor V) V) func(N) V {
	values, pending := map[N]V{}, map[N]V{}
	enter := func(node N) (next []N, fresh bool) {
		if _, seen := values[node]; seen {
			return nil, false
		}
		values[node] = *new(V)
		pending[node], next = visit(node)
		return next, true
	}
	leave := func(node N, next []N) {
		value := pending[node]
		for _, successor := range next {
			value = merge(value, values[successor])
		}
		values[node] = value
		delete(pending, node)
	}
	return func(node N) V {
		walk(node, enter, leave)
		return values[node]
	}
}

// Reach gives the starts and all that they lead to.
func Reach[N comparable](starts []N, next func(N) []N) map[N]bool {
	seen := map[N]bool{}
	for _, start := range starts {
		walk(start, once(seen, next), func(N, []N) {})
	}
	return seen
}

func once[N comparable](seen map[N]bool, next func(N) []N) func(N) ([]N, bool) {
	return func(node N) ([]N, bool) {
		if seen[node] {
			return nil, false
		}
		seen[node] = true
		return next(node), true
	}
}

// Cycles gives the nodes that lead back to themselves, among the starts and all that they lead to. Each maps to all that are on a
// cycle with it, itself included, in one slice that they share. It is Kosaraju's algorithm.
func Cycles[N comparable](starts []N, next func(N) []N) map[N][]N {
	var finished []N
	forward, previous := once(map[N]bool{}, next), map[N][]N{}
	for _, start := range starts {
		walk(start, forward, func(node N, successors []N) {
			finished = append(finished, node)
			for _, successor := range successors {
				previous[successor] = append(previous[successor], node)
			}
		})
	}
	// Taken from the last one finished, each walk against the edges stays within one strongly connected component.
	backward := once(map[N]bool{}, func(node N) []N { return previous[node] })
	cycles := map[N][]N{}
	for _, start := range slices.Backward(finished) {
		var component []N
		walk(start, backward, func(node N, _ []N) { component = append(component, node) })
		if len(component) == 1 && !slices.Contains(previous[start], start) {
			continue
		}
		for _, node := range component {
			cycles[node] = component
		}
	}
	return cycles
}
