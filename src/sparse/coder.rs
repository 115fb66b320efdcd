//! Elastic-net coding (equation 5): the `s` that minimises `½|x - B s|² + γ|s|₁ + ½λ|s|²`.

mod dense;
mod working_set;

use faer::{Mat, MatRef};

use crate::Threads;
use crate::heads::product;

/// Up to this many atoms, sweeping all of them is quicker than choosing among them.
const DENSE_ATOMS: usize = 256;
/// A code is final when no coefficient would move by more than this share of `γ`.
const TOLERANCE: f32 = 0.03;
const MAX_SWEEPS: usize = 200;

/// The two weights of the elastic net.
#[derive(Clone, Copy, Debug)]
pub struct Penalty {
    /// Of the absolute sum.
    pub gamma: f32,
    /// Of half the squared norm.
    pub lambda: f32,
}

/// A dictionary, ready to code with.
pub struct Coder {
    atoms: Mat<f32>,
    penalty: Penalty,
    /// For a small dictionary.
    dense: Option<dense::Sweeper>,
}

impl Coder {
    /// `atoms` has one of unit length in each column.
    pub fn new(atoms: Mat<f32>, penalty: Penalty) -> Self {
        let gram = (atoms.ncols() <= DENSE_ATOMS)
            .then(|| product(atoms.transpose(), atoms.as_ref(), Threads::ONE));
        Self { dense: gram.map(|gram| dense::Sweeper::new(gram.as_ref(), penalty)), atoms, penalty }
    }

    /// The atoms, one a column.
    pub fn atoms(&self) -> MatRef<'_, f32> {
        self.atoms.as_ref()
    }

    /// The weights that it codes with.
    pub fn penalty(&self) -> Penalty {
        self.penalty
    }

    /// Codes each row of `signals`.
    pub fn code(&self, signals: MatRef<f32>, threads: Threads) -> Codes {
        match &self.dense {
            Some(sweeper) => {
                Codes::Dense(sweeper.code(product(signals, self.atoms.as_ref(), threads)))
            }
            None => Codes::Sparse(working_set::code(&self.atoms, self.penalty, signals, threads)),
        }
    }
}

/// The codes of some signals.
pub enum Codes {
    /// A row a signal, and a column an atom.
    Dense(Mat<f32>),
    /// The signal, atom and value of each coefficient that is not 0.
    Sparse(Vec<(u32, u32, f32)>),
}

impl Codes {
    /// Calls `visit` with the signal, atom and value of each coefficient that is not 0.
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize, f32)) {
        match self {
            Self::Sparse(all) => all
                .iter()
                .for_each(|&(signal, atom, value)| visit(signal as usize, atom as usize, value)),
            Self::Dense(all) => {
                for atom in 0..all.ncols() {
                    let used = all
                        .col_as_slice(atom)
                        .iter()
                        .enumerate()
                        .filter(|(_, value)| **value != 0.0);
                    used.for_each(|(signal, &value)| visit(signal, atom, value));
                }
            }
        }
    }
}
