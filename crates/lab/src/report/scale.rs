//! Chooses an axis's range and round ticks.

use super::{Axis, Unit};

const STEPS: f64 = 5.0;
const LOGARITHMIC_STEPS_MAX: f64 = 8.0;
const TIME_STEPS: [f64; 6] = [1.0, 2.0, 5.0, 10.0, 15.0, 30.0];

pub(super) struct Scale {
    is_logarithmic: bool,
    low: f64,
    high: f64,
    pub(super) ticks: Vec<(f64, String)>,
}

impl Scale {
    /// A linear scale always includes zero.
    pub(super) fn new(axis: &Axis, values: impl Iterator<Item = f64>) -> Self {
        let values = values.filter(|&value| axis.can_show(value));
        let range = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = range.unwrap_or((1.0, 1.0));
        let ticks = if axis.is_logarithmic {
            logarithmic(low, high, axis.unit)
        } else {
            linear(low.min(0.0), high.max(0.0), axis.unit)
        };
        let ends = |tick: Option<&(f64, String)>| tick.map_or(1.0, |tick| tick.0);
        let low = ends(ticks.first());
        let high = ends(ticks.last());
        Self { is_logarithmic: axis.is_logarithmic, low, high, ticks }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub(super) fn fraction(&self, value: f64) -> f64 {
        let transform =
            |value: f64| if self.is_logarithmic { value.max(self.low).ln() } else { value };
        (transform(value) - transform(self.low)) / (transform(self.high) - transform(self.low))
    }
}

impl Axis {
    pub(super) fn can_show(&self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || !self.is_logarithmic)
    }
}

/// All ticks are in one multiple of the unit, such as hours or MiB.
fn linear(low: f64, high: f64, unit: Unit) -> Vec<(f64, String)> {
    let high = if high > low { high } else { 1.0 };
    let (multiple, name) = unit.scale(high.max(-low) / 2.0);
    let least = (high - low) / STEPS / multiple;
    let least = if unit == Unit::Count { least.max(1.0) } else { least };
    let power = 10f64.powf(least.log10().floor());
    let steps = match name {
        "s" | "min" if least >= 1.0 => TIME_STEPS,
        _ => [1.0, 2.0, 5.0, 10.0, 10.0, 10.0].map(|step| step * power),
    };
    let step = steps.into_iter().find(|&step| step >= least).unwrap_or(least.ceil()) * multiple;
    let label = |value: f64| match unit {
        Unit::Share => Unit::Number.format(value * 100.0) + "%",
        Unit::Points => Unit::Number.format(value * 100.0),
        _ if name.is_empty() => unit.format(value),
        _ => format!("{} {name}", Unit::Number.format(value / multiple)),
    };
    // Rounding errors must not add a step.
    let first = (low / step + 1e-9).floor() as i32;
    let last = (high / step - 1e-9).ceil() as i32;
    (first..=last).map(|index| f64::from(index) * step).map(|at| (at, label(at))).collect()
}

fn logarithmic(low: f64, high: f64, unit: Unit) -> Vec<(f64, String)> {
    let base: f64 = if unit == Unit::Bytes { 2.0 } else { 10.0 };
    let first = (low.log(base) + 1e-9).floor();
    let powers = ((high.log(base) - 1e-9).ceil() - first).max(1.0);
    let stride = (powers / LOGARITHMIC_STEPS_MAX).ceil();
    let ticks =
        (0..=(powers / stride).ceil() as u32).map(|index| first + f64::from(index) * stride);
    ticks.map(|power| base.powf(power)).map(|at| (at, unit.format(at))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis, values: &[f64]) -> String {
        let ticks = Scale::new(axis, values.iter().copied()).ticks;
        ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_in_the_unit_that_is_shown() {
        let linear = |unit, value| labels(&Axis::new("", unit), &[value]);
        assert_eq!(linear(Unit::Share, 0.6), "0%, 20%, 40%, 60%");
        assert_eq!(linear(Unit::Bytes, 3.0 * 1024.0), "0 KiB, 1 KiB, 2 KiB, 3 KiB");
        assert_eq!(linear(Unit::Seconds, 3300.0), "0 min, 15 min, 30 min, 45 min, 60 min");
        assert_eq!(linear(Unit::Count, 2.0), "0, 1, 2");
        let latency = Axis::logarithmic("", Unit::Milliseconds);
        assert_eq!(labels(&latency, &[0.0, 0.3, 40.0]), "100 µs, 1 ms, 10 ms, 100 ms");
    }

    #[test]
    fn an_axis_with_nothing_to_show_still_has_a_length() {
        for axis in [Axis::new("", Unit::Bytes), Axis::logarithmic("", Unit::Count)] {
            for values in [&[][..], &[0.0], &[f64::NAN, f64::INFINITY]] {
                assert!(Scale::new(&axis, values.iter().copied()).fraction(1.0).is_finite());
            }
        }
    }
}
