mod examples;
mod properties;
mod samples;
