// Package children looks after what a run has made: a [Pruner] deletes what runs no longer
// ask for, and a [Monitor] says whether the rest is healthy.
//
// Both learn of the children from a gateway session, so nothing is declared. Package reconciler uses
// them for its Options.Children, and a controller of your own can use either alone, as examples/parts does.
package children
