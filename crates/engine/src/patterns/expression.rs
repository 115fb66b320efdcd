//! Patterns of nodes, declared as the expressions that they compute.

use std::ops;

use super::attributes::{input, scalar};
use crate::graph::Graph;

#[derive(Clone)]
pub enum Expression {
    /// Any tensor, but the same one wherever the name stands.
    Any(&'static str),
    /// A constant of one value.
    Number(f32),
    /// An operator and its first inputs. Those of `Add`, `Mul` and `Max` may come in either order.
    Node(&'static str, Vec<Expression>),
    /// Any one of some spellings.
    Either(Vec<Expression>),
    /// Gives a name to the tensor that matches.
    Named(&'static str, Box<Expression>),
}

pub fn node<const N: usize>(op: &'static str, inputs: [Expression; N]) -> Expression {
    Expression::Node(op, inputs.into())
}

/// The product of three factors, bracketed in any way.
pub fn product(factors: [Expression; 3]) -> Expression {
    let factor = |index: usize| factors[index % 3].clone();
    Expression::Either(
        (0..3).map(|last| factor(last + 1) * factor(last + 2) * factor(last)).collect(),
    )
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl ops::$trait for Expression {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                node(stringify!($trait), [self, other])
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

/// The tensor that each name of an expression stands for.
#[derive(Clone, Default)]
pub struct Names<'g>(Vec<(&'static str, &'g str)>);

impl<'g> Names<'g> {
    pub fn get(&self, name: &str) -> Option<&'g str> {
        self.0.iter().find(|(own, _)| *own == name).map(|&(_, tensor)| tensor)
    }
}

impl Expression {
    pub fn named(self, name: &'static str) -> Self {
        Self::Named(name, Box::new(self))
    }

    pub fn or(self, other: Self) -> Self {
        Self::Either(vec![self, other])
    }

    /// What `accept` makes of the first way in which `tensor` is this expression.
    pub fn find<'g, T>(
        &self,
        graph: &Graph<'g>,
        tensor: &'g str,
        accept: impl FnMut(Names<'g>) -> Option<T>,
    ) -> Option<T> {
        self.ways(graph, tensor, Names::default()).into_iter().find_map(accept)
    }

    fn ways<'g>(&self, graph: &Graph<'g>, tensor: &'g str, mut names: Names<'g>) -> Vec<Names<'g>> {
        match self {
            Self::Any(name) => {
                let is_same = names.get(name).is_none_or(|known| known == tensor);
                names.0.push((name, tensor));
                Vec::from_iter(is_same.then_some(names))
            }
            Self::Number(value) => {
                let is_near = |found: &f32| (found - value).abs() <= 1e-5 * value.abs();
                Vec::from_iter(scalar(graph, tensor).filter(is_near).map(|_| names))
            }
            Self::Named(name, inner) => {
                let named = Self::Any(name).ways(graph, tensor, names).pop();
                named.map(|names| inner.ways(graph, tensor, names)).unwrap_or_default()
            }
            Self::Either(spellings) => {
                spellings.iter().flat_map(|one| one.ways(graph, tensor, names.clone())).collect()
            }
            Self::Node(op, parts) => {
                let Some(node) = graph.producer(tensor, op) else { return Vec::new() };
                let commutes = matches!(*op, "Add" | "Mul" | "Max");
                let in_order = |swap: usize| {
                    let mut ways = vec![names.clone()];
                    for (index, part) in parts.iter().enumerate() {
                        let Some(tensor) = input(node, index ^ swap) else { return Vec::new() };
                        ways = ways
                            .into_iter()
                            .flat_map(|way| part.ways(graph, tensor, way))
                            .collect();
                    }
                    ways
                };
                let orders = if !commutes {
                    1
                } else if node.input.len() == 2 {
                    2
                } else {
                    0
                };
                (0..orders).flat_map(in_order).collect()
            }
        }
    }
}
