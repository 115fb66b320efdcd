//! Where each value of a tensor is in memory. Reshapes, transposes, slices, padding and windows
//! only change a view, and move nothing.

use std::rc::Rc;

use super::EngineError;
use super::kernels::ZEROS;

/// The most runs that a view may list one by one.
pub const MAX_RUNS: usize = 1 << 25;

/// Which values of a tensor lie side by side: *runs* of `width` along one axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Form {
    pub width: usize,
    /// The product of the axes that follow that one.
    pub inner: usize,
}

impl Form {
    pub fn along(dims: &[usize], axis: usize) -> Self {
        Self { width: dims[axis], inner: dims[axis + 1..].iter().product() }
    }

    /// Runs in ONNX's own order.
    pub fn flat(width: usize) -> Self {
        Self { width, inner: 1 }
    }
}

/// The start of each run, in the order of the other axes.
#[derive(Clone)]
pub struct View {
    pub form: Form,
    count: usize,
    starts: Starts,
    /// Whether the runs have been cut from longer ones, so that other values follow each.
    pub is_cut: bool,
}

#[derive(Clone)]
enum Starts {
    Spaced(usize),
    /// A run of padding starts at [`ZEROS`].
    Listed(Rc<[u32]>),
}

/// A choice of values that is made along each axis alone.
#[derive(Clone)]
pub struct Move {
    from: Vec<usize>,
    /// For each axis of the result, the axis that it reads and where. [`ZEROS`] is padding.
    axes: Vec<(usize, Vec<u32>)>,
}

impl Move {
    /// Takes all of a tensor as it is.
    pub fn of(dims: &[usize]) -> Self {
        let axes = dims.iter().map(|&size| (0..size as u32).collect()).enumerate().collect();
        Self { from: dims.to_vec(), axes }
    }

    /// Takes these places of one axis.
    pub fn pick(mut self, axis: usize, places: impl IntoIterator<Item = usize>) -> Self {
        self.axes[axis].1 = places.into_iter().map(|place| place as u32).collect();
        self
    }

    pub fn permute(self, order: &[usize]) -> Self {
        Self { axes: order.iter().map(|&axis| self.axes[axis].clone()).collect(), ..self }
    }

    /// Repeats each axis of one value until it is as long as in `dims`.
    pub fn broadcast(from: &[usize], dims: &[usize]) -> Self {
        let short = (0..dims.len()).filter(|&axis| from[axis] != dims[axis]);
        short.fold(Self::of(from), |all, axis| all.pick(axis, vec![0; dims[axis]]))
    }

    pub fn dims(&self) -> Vec<usize> {
        self.axes.iter().map(|(_, places)| places.len()).collect()
    }
}

impl View {
    /// Runs that are `pitch` apart.
    pub fn spaced(volume: usize, form: Form, pitch: usize) -> Self {
        Self { form, count: volume / form.width, starts: Starts::Spaced(pitch), is_cut: false }
    }

    /// A tensor as ONNX stores it.
    pub fn tight(volume: usize) -> Self {
        Self::spaced(volume, Form::flat(volume), volume)
    }

    pub fn listed(form: Form, starts: Vec<u32>) -> Self {
        Self { form, count: starts.len(), starts: Starts::Listed(starts.into()), is_cut: false }
    }

    pub fn volume(&self) -> usize {
        self.count * self.form.width
    }

    /// The entries of its table, if it has one.
    pub fn table_length(&self) -> usize {
        if let Starts::Listed(starts) = &self.starts { starts.len() } else { 0 }
    }

    pub fn starts(&self) -> Vec<u32> {
        (0..self.count).map(|run| self.start(run)).collect()
    }

    pub fn has_zeros(&self) -> bool {
        matches!(&self.starts, Starts::Listed(starts) if starts.contains(&ZEROS))
    }

    /// Whether the runs are `pitch` apart, from the start of the memory on.
    pub fn is_spaced(&self, pitch: usize) -> bool {
        match &self.starts {
            &Starts::Spaced(own) => own == pitch || self.count == 1,
            Starts::Listed(starts) => {
                starts.iter().enumerate().all(|(run, &start)| start as usize == run * pitch)
            }
        }
    }

    fn start(&self, run: usize) -> u32 {
        match &self.starts {
            Starts::Spaced(pitch) => (run * pitch) as u32,
            Starts::Listed(starts) => starts[run],
        }
    }

    /// Where the value is that ONNX would store at `index`.
    fn place(&self, index: usize) -> u32 {
        let Form { width, inner } = self.form;
        let along = index / inner;
        self.start(along / width * inner + index % inner).saturating_add((along % width) as u32)
    }

    /// The longest runs along `form`'s axis that this view is sure to have, and that divide `form`'s.
    pub fn common_form(&self, form: Form) -> Form {
        let width =
            if form.inner == self.form.inner { gcd(form.width, self.form.width) } else { 1 };
        Form { width, ..form }
    }

    /// The same memory as runs of `form`, if those are whole in it.
    pub fn in_form(&self, form: Form) -> Result<Option<Self>, EngineError> {
        if form == self.form {
            return Ok(Some(self.clone()));
        } else if (form.inner, self.form.inner) == (1, 1) && self.is_spaced(self.form.width) {
            return Ok(Some(Self::spaced(self.volume(), form, form.width).taken_from(self)));
        }
        let (Form { width, inner }, step) = (form, self.common_form(form).width);
        let start = |run: usize| {
            let first = run / inner * width * inner + run % inner;
            let start = self.place(first);
            let follows =
                |at: usize| self.place(first + at * inner) == start.saturating_add(at as u32);
            (step..width).step_by(step).all(follows).then_some(start)
        };
        let starts: Option<_> = (0..within_limit(self.volume() / width)?).map(start).collect();
        Ok(starts.map(|starts| Self::listed(form, starts).taken_from(self)))
    }

    /// The view of what `how` takes from this one.
    pub fn moved(&self, how: &Move) -> Result<Self, EngineError> {
        let (dims, stride) = (how.dims(), |axis| Form::along(&how.from, axis).inner);
        let along = how
            .axes
            .iter()
            .position(|&(from, _)| how.from[from] > 1 && stride(from) == self.form.inner);
        // The runs are cut wherever the places that are taken do not follow on within one.
        let form = along.map_or(Form::flat(1), |axis| {
            let (from, places) = &how.axes[axis];
            let run = gcd(self.form.width, how.from[*from]) as u32;
            let is_cut = |&at: &usize| {
                places[at] != places[at - 1].saturating_add(1)
                    || places[at] != ZEROS && places[at] % run == 0
                    || places[at] == ZEROS && places[at - 1] != ZEROS
            };
            Form {
                width: (1..places.len()).filter(is_cut).fold(places.len(), gcd),
                ..Form::along(&dims, axis)
            }
        });
        within_limit(dims.iter().product::<usize>() / form.width)?;
        let mut indices = vec![0];
        for (axis, (from, places)) in how.axes.iter().enumerate() {
            let (step, stride) =
                (if Some(axis) == along { form.width } else { 1 }, stride(*from) as u32);
            let within = |index: u32| {
                places
                    .iter()
                    .step_by(step)
                    .map(move |place| index.saturating_add(place.saturating_mul(stride)))
            };
            indices = indices.into_iter().flat_map(within).collect();
        }
        let start = |index| if index == ZEROS { ZEROS } else { self.place(index as usize) };
        Ok(Self::listed(form, indices.into_iter().map(start).collect()).taken_from(self))
    }

    /// Notes that these runs are in the memory of `whole`.
    pub fn taken_from(self, whole: &Self) -> Self {
        Self { is_cut: whole.is_cut || self.form.width != whole.form.width, ..self }
    }
}

/// The different ones among some rows, each of which is known by where its operands start.
///
/// Work that is done row by row is done once for each, in the order of memory. That spares the rows
/// that padding and broadcasting repeat, and leaves windows and transposes as they were.
pub struct Distinct<const N: usize> {
    pub rows: Vec<[u32; N]>,
    /// Which of those each row is.
    pub ranks: Vec<usize>,
}

impl<const N: usize> FromIterator<[u32; N]> for Distinct<N> {
    fn from_iter<I: IntoIterator<Item = [u32; N]>>(all: I) -> Self {
        let mut order = Vec::from_iter(all.into_iter().zip(0u32..));
        order.sort_unstable();
        let (mut rows, mut ranks) = (Vec::new(), vec![0; order.len()]);
        for (row, index) in order {
            if rows.last() != Some(&row) {
                rows.push(row);
            }
            ranks[index as usize] = rows.len() - 1;
        }
        Self { rows, ranks }
    }
}

impl<const N: usize> Distinct<N> {
    /// Where one operand starts, for each different row.
    pub fn starts(&self, operand: usize) -> Vec<u32> {
        self.rows.iter().map(|row| row[operand]).collect()
    }

    /// All the rows, where the results of the different ones are `pitch` apart.
    pub fn view(&self, form: Form, pitch: usize) -> View {
        View::listed(form, self.ranks.iter().map(|rank| (rank * pitch) as u32).collect())
    }
}

fn within_limit(runs: usize) -> Result<usize, EngineError> {
    let problem = || format!("it rearranges a tensor in more than {MAX_RUNS} pieces");
    (runs <= MAX_RUNS).then_some(runs).ok_or_else(|| EngineError::graph(problem()))
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
