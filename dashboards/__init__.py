"""The Streamlit pages. They only draw."""
