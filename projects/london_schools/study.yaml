# Several sites, and a block of features: predict a pupil's exam score in a school that the model has not seen.
# Does it help to know the school's type and its mean intake? The two candidates differ only in those columns,
# so their paired test is the answer. The study also scores each kind of pupil, and each column's importance.
#
# Data: Exam in R's mlmRev package, 4,059 pupils of 65 schools in Inner London. From Goldstein, Rasbash et al.
# (1993), A multilevel analysis of school examination results, Oxford Review of Education 19: 425-433.
# Here the columns have longer names, and the scores have three decimals.
name: london-schools
data:
  path: pupils.csv
  target: exam_score
  groups: school
  subgroups: [sex, intake_band]
metric: rmse
baseline: {column: reading_score}  # both scores are standardised, so this predicts no change since intake
importance: true
candidates:
  pupil:
    model: sklearn.linear_model.Ridge
    space: {alpha: [1, 30, 1000]}
    drop: [school_gender, school_intake, school_band]
  pupil_and_school:
    model: sklearn.linear_model.Ridge
    space: {alpha: [1, 30, 1000]}
